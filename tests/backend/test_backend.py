"""What this backend adds to the framework: options, groups, crash recovery and timeouts."""

from datetime import datetime, timedelta
from importlib import import_module
from uuid import UUID

import django
import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.utils import timezone

from django_jobgroups import JobTimeout, Limit, controls, enqueue_many
from django_jobgroups.backend import JobGroupsBackend, api, as_job
from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.testing import drain, enqueued, run
from tests.backend import examples
from tests.backend.framework import BACKEND, tasks_setting
from tests.execution.test_caught_errors import caught_error
from tests.testapp.jobs import Noop
from tests.testapp.models import notes

pytestmark = pytest.mark.django_db


def test_the_row_shows_the_task():
    result = examples.urgent.using(queue_name="mail").enqueue()
    row = JobRecord.objects.get(pk=UUID(result.id).int >> 80)
    assert (row.name, row.queue, row.priority) == ("tests.backend.examples.urgent", "mail", 7)


def test_options_allow_retries(settings, heard):
    settings.TASKS = tasks_setting(max_attempts=3)
    result = examples.succeed_at.enqueue(3)

    drain(raise_errors=False)
    result.refresh()
    assert (result.status, result.attempts, result.finished_at) == ("READY", 1, None)

    drain(raise_errors=False, include_scheduled=True)
    result.refresh()
    assert (result.return_value, result.attempts) == (3, 3)
    assert [error.traceback.split()[-1] for error in result.errors] == ["1", "2"]
    assert result.started_at < result.last_attempted_at
    assert [name for name, *_ in heard] == ["enqueued", *["started"] * 3, "finished"]


def test_attempts_are_counted_past_the_errors_that_are_kept(settings):
    settings.TASKS = tasks_setting(max_attempts=30)
    result = examples.succeed_at.enqueue(25)
    drain(raise_errors=False, include_scheduled=True)
    result.refresh()
    assert (result.return_value, result.attempts, len(result.errors)) == (25, 25, 20)


def test_a_failed_task_can_be_retried():
    result = examples.explode.enqueue()
    drain(raise_errors=False)
    JobRecord.objects.get().retry()
    result.refresh()
    assert (result.status, len(result.errors), result.finished_at) == ("READY", 1, None)


def test_an_atomic_tasks_writes_go_with_its_error(settings, connect):
    settings.TASKS = tasks_setting(atomic=True)
    result = examples.record_and_explode.enqueue("undone")
    examples.record.enqueue("kept")
    drain(raise_errors=False)
    result.refresh()
    assert (result.status, notes()) == ("FAILED", ["kept"])


@pytest.mark.skipif(django.VERSION[:2] == (6, 0), reason="@task passes no options on")
def test_a_task_may_have_its_own_options():
    persistent = import_module("tests.backend.with_options").persistent
    result = persistent.using(priority=1).enqueue()
    drain(raise_errors=False, include_scheduled=True)
    result.refresh()
    assert (result.status, result.attempts) == ("FAILED", 4)
    with pytest.raises(api.InvalidTask, match="max_attempts must be between"):
        type(persistent)(func=persistent.func, max_attempts=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"MAX_ATTEMPTS": 3}, "'MAX_ATTEMPTS' is unknown; the options are max_attempts"),
        ({"timeout": 30}, r"\['OPTIONS'\]: timeout must be a timedelta"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ImproperlyConfigured, match=message):
        JobGroupsBackend("default", {"OPTIONS": options})


def test_each_backend_keeps_its_own_options(settings):
    patient = {"BACKEND": BACKEND, "OPTIONS": {"max_attempts": 2}}
    settings.TASKS = {**tasks_setting(), "patient": patient}
    results = [examples.explode.enqueue(), examples.explode.using(backend="patient").enqueue()]
    drain(raise_errors=False, include_scheduled=True)
    fetched = [examples.explode.get_result(result.id) for result in results]
    assert [(r.backend, r.attempts) for r in fetched] == [("default", 1), ("patient", 2)]


def test_a_plain_jobs_id_is_no_task_result():
    with pytest.raises(api.TaskResultDoesNotExist):
        examples.add.get_result(str(Noop().enqueue().pk))


@pytest.mark.parametrize("has_run", [False, True])
def test_a_result_is_found_only_by_its_whole_id(has_run):
    mine, theirs = examples.echo.enqueue("mine"), examples.echo.enqueue("theirs")
    members = JobGroup.objects.create()
    members.enqueue_many([as_job(examples.echo)] * 2)
    records = list(JobRecord.objects.order_by("pk"))
    if has_run:
        drain()

    guesses = [str(record.pk) for record in records]
    guesses += [theirs.id[:14] + mine.id[14:], theirs.id[:14], theirs.id + "0", "", "\0é"]
    for guess in guesses:
        with pytest.raises(api.TaskResultDoesNotExist):
            examples.echo.get_result(guess)
    assert examples.echo.get_result(theirs.id).args == ["theirs"]
    assert examples.echo.get_result(UUID(theirs.id)).id == theirs.id
    assert len({record.arguments for record in records}) == 4


def test_times_are_naive_without_time_zone_support(settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Tokyo"
    later = datetime.now().replace(microsecond=0) + timedelta(days=1)
    result = examples.echo.using(run_after=later).enqueue()
    fetched = examples.echo.get_result(result.id)
    assert (fetched.task.run_after, fetched.enqueued_at) == (later, result.enqueued_at)


def test_tasks_as_members_and_callbacks():
    with JobGroup.objects.open(on_completion_job=as_job(examples.record, "done")) as group:
        group.enqueue_many(as_job(examples.add, number, b=1) for number in range(3))
        member = group.enqueue(as_job(examples.double, 21), queue="not in QUEUES")
    drain()
    assert list(group.results()) == [1, 2, 3, 42]
    assert member.result() == 42
    assert notes() == ["done"]


def test_as_job_keeps_the_tasks_queue_and_priority():
    variant = examples.urgent.using(queue_name="mail", priority=-3)
    enqueue_many([as_job(variant), as_job(examples.urgent)])
    as_job(variant).enqueue(priority=1)
    rows = JobRecord.objects.order_by("pk").values_list("queue", "priority")
    assert list(rows) == [("mail", -3), ("default", 7), ("mail", 1)]


def test_as_job_refuses_what_it_cannot_honour(settings):
    with pytest.raises(TypeError, match="under @task"):
        as_job(examples.not_a_task)
    with pytest.raises(api.InvalidTask, match="run_after"):
        as_job(examples.echo.using(run_after=timezone.now()))
    settings.TASKS = tasks_setting(f"{api.signals.__package__}.backends.dummy.DummyBackend")
    with pytest.raises(api.InvalidTask, match="not JobGroupsBackend"):
        as_job(examples.echo)


def test_a_task_in_a_script_is_refused(monkeypatch):
    monkeypatch.setattr(examples.echo.func, "__module__", "__main__")
    with pytest.raises(api.InvalidTask, match="move it to a module"):
        examples.echo.enqueue()


def test_the_test_helpers_take_tasks():
    examples.add.enqueue(1, b=2)
    examples.echo.enqueue()
    assert enqueued(examples.add) == [as_job(examples.add, 1, b=2)]
    assert run(as_job(examples.double, 4)) == 8


def test_on_a_worker_tasks_get_crash_recovery_and_timeouts(jobworker):
    crashing = examples.crash_once.enqueue()
    hanging = [examples.hang.enqueue(), examples.hang_asynchronously.enqueue()]
    plain = [examples.introspect.enqueue("x"), examples.double.enqueue(2)]
    tasks = tasks_setting(timeout=timedelta(seconds=1))

    assert jobworker("--burst", settings={"TASKS": tasks}).wait() == 0

    for result in [crashing, *hanging, *plain]:
        result.refresh()
        assert result.attempts == 1
        assert result.worker_ids[0].isdecimal()
    assert crashing.return_value == "recovered"
    assert [result.errors[0].exception_class for result in hanging] == [JobTimeout] * 2
    assert (plain[0].return_value["status"], plain[1].return_value) == ("RUNNING", 4)


def test_an_error_that_a_task_enqueued_receiver_caught_undoes_only_that(connect):
    connect(api.signals.task_enqueued, caught_error)
    with transaction.atomic():
        examples.record.enqueue("ran")
    drain()
    assert notes() == ["ran"]


@pytest.mark.skipif(django.VERSION[:2] == (6, 0), reason="@task passes no options on")
def test_a_task_can_have_a_limit_and_be_paused():
    original = import_module("tests.backend.with_options").reindex
    original.enqueue(1, True)
    as_job(original, 1).enqueue(limit=Limit("given"))
    assert sorted(JobRecord.objects.values_list("limit_key", flat=True)) == ["given", "tenant:1"]
    controls.pause(job=original)
    assert drain() == 0
    controls.resume(job=original)
    assert drain() == 2
