import re
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from django_jobgroups import enqueue_many
from django_jobgroups.models import JobRecord
from django_jobgroups.prometheus import Collector
from django_jobgroups.testing import drain
from tests.support.servers import free_port, health
from tests.support.waiting import eventually
from tests.testapp.jobs import Fail, Noop

NOOP = {"name": "tests.testapp.jobs.Noop", "queue": "default"}


@pytest.fixture
def registry(transactional_db, django_assert_num_queries):
    enqueue_many([Noop(), Noop(), Fail()])
    drain(raise_errors=False)
    Noop().enqueue(queue='a "quoted" queue')
    registry = CollectorRegistry(auto_describe=True)
    with django_assert_num_queries(0):
        registry.register(Collector())
    return registry


def test_the_figures(registry):
    value = registry.get_sample_value
    assert value("jobgroups_jobs", {"queue": "default", "state": "failed"}) == 1
    assert value("jobgroups_oldest_runnable_age_seconds", {"queue": 'a "quoted" queue'}) > 0
    assert value("jobgroups_workers", {"queue": "default"}) == 0
    assert value("jobgroups_attempts_total", {**NOOP, "outcome": "succeeded"}) == 2
    assert value("jobgroups_attempts_total", {**NOOP, "outcome": "failed"}) == 0
    never_run = {**NOOP, "name": "tests.testapp.jobs.Flaky", "outcome": "failed"}
    assert value("jobgroups_attempts_total", never_run) == 0
    assert value("jobgroups_run_seconds_bucket", {**NOOP, "le": "100.0"}) == 2
    assert value("jobgroups_wait_seconds_count", NOOP) == 2
    assert value("jobgroups_wait_seconds_sum", NOOP) > 0


def test_the_manuals_alert_rules_name_real_metrics_and_labels(registry):
    families = text_string_to_metric_families(generate_latest(registry).decode())
    samples = [sample for family in families for sample in family.samples]
    page = (Path(__file__).parents[2] / "docs" / "observability.md").read_text()
    rules = re.findall(r"expr: (.*)", page)
    assert len(rules) == 3
    for name, selector in re.findall(r"(jobgroups_\w+)(\{.*?\})?", " ".join(rules)):
        labels = dict(re.findall(r'(\w+)="(\w+)"', selector))
        assert any(s.name == name and labels.items() <= s.labels.items() for s in samples), name


def test_the_health_port_serves_them(jobworker):
    Noop().enqueue()
    jobworker("--health-port", port := free_port())
    eventually(lambda: health(port) == 200 and not JobRecord.objects.exists())
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as response:
        text = response.read().decode()
    assert 'jobgroups_workers{queue="default"} 1.0' in text
    assert 'jobgroups_run_seconds_count{name="tests.testapp.jobs.Noop",queue="default"} 1.0' in text
