"""What a release has stored opens, and runs to its end, on today's code."""

from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest
from django.db.models.functions import Now

from django_jobgroups import controls
from django_jobgroups.models import JobGroup, JobProgress, JobRecord, Override, Schedule
from django_jobgroups.schedule import upcoming
from tests.backend.framework import tasks_setting
from tests.support.internals import statements, surveys
from tests.support.servers import query
from tests.upgrade.jobs import Price, Step, double
from tests.upgrade.newer_jobs import Wrapping
from tests.upgrade.releases import SECOND, done, each_release, migrate

DELETE_WHAT_ONLY_LATER_RELEASES_HAVE = """
    DELETE FROM jobgroups_job WHERE id > 30;
    DELETE FROM jobgroups_callback WHERE group_id > 10;
    DELETE FROM jobgroups_stage WHERE later_id > 10;
    DELETE FROM jobgroups_group WHERE id > 10
"""

TASK_TOKENS = """
    SELECT id, arguments::json ->> 'token' FROM (
        SELECT id, arguments FROM jobgroups_job UNION SELECT id, arguments FROM jobgroups_result
    ) AS task WHERE id IN (1, 2, 27) ORDER BY id
"""


def result_ids():
    """Those that the release gave out for three of its tasks."""
    return [
        str(UUID(f"{job_id:012x}{token}") if token else job_id)
        for job_id, token in query(TASK_TOKENS)
    ]


def restore(release):
    migrate(release.migration)
    query(Path(__file__).with_name(f"{release.version}.sql").read_text())
    migrate()


@pytest.fixture
def run_all(jobworker):
    def run():
        options = {"WORKER_TIMEOUT": timedelta(seconds=2), "KEEP_FINISHED": timedelta(days=36_500)}
        assert jobworker("--burst", settings={"TASKS": tasks_setting()}, **options).wait() == 0

    return run


@each_release
def test_keys_ids_and_results_are_found(release):
    restore(release)
    assert Step(label="again").enqueue(unique_key="product:1").pk == 29
    assert Price(cents=1).enqueue(unique_key="product:1").pk > 30
    results = [double.get_result(result_id) for result_id in result_ids()]
    assert [result.status for result in results] == ["SUCCESSFUL", "FAILED", "READY"]
    assert results[0].return_value == 42
    assert results[1].errors[0].exception_class is ValueError
    assert JobRecord(pk=3).result() == Decimal("1.5")
    assert list(JobGroup.objects.get(name="second").results()) == [1, 2]


@each_release
def test_every_job_and_group_runs_to_its_end(release, run_all):
    restore(release)
    query(DELETE_WHAT_ONLY_LATER_RELEASES_HAVE)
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
    assert [double.get_result(each).return_value for each in result_ids()[1:]] == [-2, 8]
    ends = {name: JobGroup.objects.get(pk=group.pk) for name, group in groups.items()}
    assert {name: group.state for name, group in ends.items() if group.state != "completed"} == {
        "cancelling": "cancelled"
    }
    assert [group.progress().pending for group in ends.values()] == [0] * 10
    assert ends["second"].progress().succeeded == 3


def test_trees_progress_schedules_overrides_and_history_open():
    restore(SECOND)
    root = JobGroup.objects.get(name="root")
    assert (root.progress().total, root.progress().succeeded, root.progress().failed) == (7, 2, 1)
    assert [attempt.outcome for attempt in root.failures().get().history()] == ["failed"]
    resuming = JobRecord.objects.get(name__endswith="Resuming")
    assert resuming.progress == JobProgress(2, 5, "rows")
    assert [entry.name for entry in upcoming()] == ["rare"]
    assert Override.objects.values_list("target", "concurrency").get() == ("overridden", 1)


def test_a_queues_rate_owes_what_it_did():
    restore(SECOND)
    query("UPDATE jobgroups_key_bucket SET spent_at = now()")
    Step(label="late").enqueue(queue="limited", priority=100)
    [lane] = [
        lane for lane in surveys.survey(["limited"], quarantined=False) if lane.priority == 100
    ]
    lane.queue_rate = "100/d"
    assert statements.claim([(lane, 1)], None, quarantined=False) == []


def test_trees_limits_pauses_checkpoints_and_schedules_carry_on(run_all):
    restore(SECOND)
    root = JobGroup.objects.get(name="root")
    resuming = JobRecord.objects.get(name__endswith="Resuming")
    controls.set_limit(key="crm", rate="100/s")  # Or the burst would wait a day for its token.

    run_all()

    assert done() >= {"branch child completed", "in time", "rated 1", "rated 2"}
    assert not done() & {"too late", "paused key", "ordered 2", "next child 1", "grandchild 1"}
    assert not root.wait(0)

    assert all([controls.resume(key="paused"), controls.resume(job=Wrapping)])
    JobRecord.objects.retry()
    resuming.run_now()
    JobGroup.objects.get(name="blocked child").unblock()
    Schedule.objects.filter(name="rare").update(cron="* * * * * *", every=None)
    Schedule.objects.filter(name="rare").update(due_at=Now() - timedelta(seconds=5))
    run_all()

    assert done() >= {
        *("paused key", "ordered 1", "ordered 2", "High St, then inner", "scheduled"),
        *("resumed at 2", "next child completed", "grandchild completed", "root completed"),
    }
    assert root.progress().succeeded == root.progress().total
