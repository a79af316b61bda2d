"""An upgrade under load, with the older release's workers and web processes still up."""

import re
from datetime import timedelta

import pytest
from django.db import OperationalError

from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.testing import drain
from tests.backend.framework import tasks_setting
from tests.support.internals import local_settings
from tests.support.servers import query
from tests.support.waiting import eventually
from tests.upgrade.jobs import AtomicStep, Branch, Step, double
from tests.upgrade.releases import done, each_release, migrate

SETTINGS = {
    "INSTALLED_APPS": [
        "django.contrib.auth",
        "django.contrib.contenttypes",
        "django_jobgroups",
        "tests.upgrade",
    ],
    "ROOT_URLCONF": None,
    "TASKS": tasks_setting(),
}
REFUSAL = "runs an older release of django_jobgroups"
HOLD = "from tests.upgrade.jobs import Holding; Holding(label='holding').enqueue()"


def rounds_of(web):
    return re.findall(r"^round (\d+) (\S+)$", web.output, re.M)


def wait_for_more_rounds(web):
    count = len(rounds_of(web))
    eventually(lambda: len(rounds_of(web)) > count + 3 or web.process.poll() is not None)
    assert web.process.poll() is None


@each_release
def test_nothing_is_lost_doubled_or_kept_waiting(release, manage, jobworker, tmp_path):
    migrate(release.migration)
    old = {"env": release.environment(tmp_path), "settings": SETTINGS}
    old_worker = jobworker(**old)
    web = manage("shell", "-c", "import tests.upgrade.old_web", **old)
    assert manage("shell", "-c", HOLD, **old).wait() == 0
    eventually(lambda: (tmp_path / "holding").exists() and "end 0" in done())

    migration = manage("migrate", settings=SETTINGS)
    migration.wait_for_output("Waiting for the transactions on jobgroups_job")
    wait_for_more_rounds(web)
    (tmp_path / "let go").touch()
    assert migration.wait() == 0
    wait_for_more_rounds(web)

    roots = []
    for n in range(12):
        with JobGroup.objects.open(on_completion_job=AtomicStep(label=f"root {n}")) as root:
            root.enqueue_many(Branch(label=f"branch {n}.{m}") for m in range(2))
        roots.append(root)
    old_worker.wait_for_output(REFUSAL)
    wait_for_more_rounds(web)
    assert not [label for label in done() if label.startswith("branch")]

    new_worker = jobworker(settings=SETTINGS)
    (tmp_path / "stop").touch()
    assert web.wait() == 0
    eventually(
        lambda: not JobRecord.objects.exists() and not JobGroup.objects.filter(finished_at=None)
    )
    assert (old_worker.stop(), new_worker.stop()) == (0, 0)

    # A job that ran twice, or a group that ended twice, would have failed on its label.
    kinds = ("single", "member", "bulk", "end")
    assert done() >= {"holding", "holding sequel", *(f"root {n}" for n in range(12))}
    assert done() >= {f"{kind} {number}" for number, _ in rounds_of(web) for kind in kinds}
    assert [root.progress().succeeded for root in roots] == [10] * 12
    for number, result_id in rounds_of(web):
        assert double.get_result(result_id).return_value == 2 * int(number)


@each_release
def test_an_older_worker_leaves_a_vanished_workers_jobs_alone(release, jobworker, tmp_path):
    migrate(release.migration)
    old = {"env": release.environment(tmp_path), "settings": SETTINGS}
    old_worker = jobworker(**old, WORKER_TIMEOUT=timedelta(seconds=2))
    eventually(lambda: query("SELECT FROM jobgroups_worker") != [])
    migrate()
    record = Step(label="orphan").enqueue(run_after=timedelta(1))
    JobRecord.objects.update(state="running", worker_id=-1)
    old_worker.wait_for_output(REFUSAL)
    record.refresh_from_db()
    assert (record.state, record.claim) == ("running", 0)


def test_a_release_that_says_a_lower_format_is_refused(monkeypatch):
    Step(label="waits").enqueue()
    monkeypatch.setitem(local_settings.INDEXES_ONLY, "jobgroups.format", "2")
    with pytest.raises(OperationalError, match=REFUSAL):
        drain()
