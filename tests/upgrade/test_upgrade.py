"""What a release has stored opens, and runs to its end, on today's code."""

import os
import subprocess
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from django.contrib.auth.models import Group
from django.core.management import call_command
from django.db import connection

from django_jobgroups.models import JobGroup, JobRecord
from tests.support.processes import ROOT
from tests.support.transactions import Session, wait_until_someone_waits_for_a_lock
from tests.tasks.framework import tasks_setting
from tests.upgrade.jobs import Price, Step, double

RELEASE = {"version": "0.1.0", "commit": "be29d86", "migration": "0001"}


@pytest.fixture(autouse=True)
def _tasks(transactional_db, settings):
    settings.TASKS = tasks_setting()


@pytest.fixture
def upgraded():
    call_command("migrate", "django_jobgroups", RELEASE["migration"], verbosity=0)
    try:
        with connection.cursor() as cursor:
            cursor.execute(Path(__file__).with_name(f"{RELEASE['version']}.sql").read_text())
    finally:
        call_command("migrate", "django_jobgroups", verbosity=0)


@pytest.fixture
def run_all(jobworker):
    def run():
        options = {"WORKER_TIMEOUT": timedelta(seconds=2), "KEEP_FINISHED": timedelta(days=36_500)}
        assert jobworker("--burst", settings={"TASKS": tasks_setting()}, **options).wait() == 0

    return run


def done():
    return set(Group.objects.values_list("name", flat=True))


def test_keys_ids_and_results_are_found(upgraded):
    assert Step(label="again").enqueue(unique_key="product:1").pk == 29
    assert Price(cents=1).enqueue(unique_key="product:1").pk > 30
    statuses = [double.get_result(result_id).status for result_id in ("1", "2", "27")]
    assert statuses == ["SUCCESSFUL", "FAILED", "READY"]
    assert double.get_result("1").return_value == 42
    assert double.get_result("2").errors[0].exception_class is ValueError
    assert JobRecord(pk=3).result() == Decimal("1.5")
    assert list(JobGroup.objects.get(name="second").results()) == [1, 2]


def test_every_job_and_group_runs_to_its_end(upgraded, run_all):
    groups, before = {group.name: group for group in JobGroup.objects.all()}, done()

    run_all()

    assert done() - before == {
        *("total 3.25", "third 1", "third completed", "narrow 1", "narrow 2", "narrow completed"),
        *("ended completed", "crashed", "running Step", "running AtomicStep", "unique"),
        *("cancelling cancelled", "rich for team as ann"),
    } | (
        done() & {"did raise", "did snooze", "tomorrow"}
    )  # These are due a day after the snapshot.
    assert "JobInterrupted" in JobRecord.objects.get(name__endswith="Payment").error_type

    JobRecord.objects.run_now()
    JobRecord.objects.retry()
    groups["blocked"].unblock()
    groups["open"].mark_queueing_complete()
    run_all()

    assert done() >= {
        *("did raise", "did snooze", "did fail", "tomorrow", "running Payment", "continued 1"),
        *("held 1", "held completed", "blocked 1", "blocked completed", "open completed"),
    }
    assert not JobRecord.objects.exists()
    assert [double.get_result(result_id).return_value for result_id in ("2", "27")] == [-2, 8]
    ends = {name: JobGroup.objects.get(pk=group.pk) for name, group in groups.items()}
    assert {name: group.state for name, group in ends.items() if group.state != "completed"} == {
        "cancelling": "cancelled"
    }
    assert [group.progress().pending for group in ends.values()] == [0] * 10
    assert ends["second"].progress().succeeded == 3


LOCKED_BY_A_WAITER = """
    SELECT DISTINCT relname FROM pg_locks JOIN pg_class ON oid = relation
    WHERE relname = ANY(%s) AND mode = 'AccessExclusiveLock' AND granted
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


@pytest.mark.parametrize("table", ["jobgroups_group", "jobgroups_job", "jobgroups_stage"])
def test_migrate_locks_no_table_while_it_waits_for_another(table):
    def execute(*query):
        with connection.cursor() as cursor:
            return cursor.execute(*query).fetchall()

    call_command("migrate", "django_jobgroups", RELEASE["migration"], verbosity=0)
    tables = connection.introspection.table_names()
    with Session() as deploy, Session() as worker:
        with worker.transaction():
            worker.run(execute, f"SELECT FROM {table}")
            migration = deploy.start(call_command, "migrate", "django_jobgroups", verbosity=0)
            wait_until_someone_waits_for_a_lock()
            locked = execute(LOCKED_BY_A_WAITER, [tables])
        migration.result(40)
    assert locked == []


RELEASED_WEB_PROCESS = """
import django_jobgroups, os
assert django_jobgroups.__file__.startswith(os.environ["PYTHONPATH"].split(os.pathsep)[0])
from django_jobgroups.models import JobGroup
from tests.upgrade.jobs import Step, double

assert Step(label="one").enqueue(unique_key="a") == Step(label="two").enqueue(unique_key="a")
with JobGroup.objects.open(on_completion_job=Step(label="end")) as group:
    group.enqueue(Step(label="member"))
    group.enqueue_many([Step(label="bulk")])
print("id", double.enqueue(2).id)
"""


def test_the_releases_web_processes_can_enqueue_during_a_deploy(manage, run_all, tmp_path):
    archive = ["git", "archive", RELEASE["commit"], "django_jobgroups"]
    files = subprocess.run(archive, cwd=ROOT, capture_output=True)
    if files.returncode:
        pytest.skip("The release is not in this checkout's history.")
    subprocess.run(["tar", "x"], input=files.stdout, cwd=tmp_path, check=True)
    env = {"PYTHONSAFEPATH": "1", "PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}

    web = manage("shell", "-c", RELEASED_WEB_PROCESS, env=env, settings={"TASKS": tasks_setting()})
    assert web.wait() == 0
    run_all()

    assert done() == {"one", "member", "bulk", "end"}
    assert double.get_result(web.output.split()[-1]).return_value == 4
