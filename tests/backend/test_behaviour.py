"""One set of tests for this backend and for django-tasks-db. The differences come last."""

from datetime import timedelta
from importlib import import_module
from uuid import UUID

import pytest
from asgiref.sync import async_to_sync
from django import db
from django.apps import apps
from django.db import connection, transaction
from django.utils import timezone
from django.utils.safestring import mark_safe

from django_jobgroups import InvalidArguments
from django_jobgroups.backend import api
from django_jobgroups.testing import drain
from tests.backend import examples
from tests.backend.framework import exceptions, tasks_setting
from tests.testapp.models import notes


class Ours:
    is_ours = True

    def work(self):
        drain(raise_errors=False)


class TasksDb:
    is_ours = False

    def __init__(self, settings, monkeypatch):
        # The admin would register the app's model, and keep it for later tests.
        others = [app for app in settings.INSTALLED_APPS if app != "django.contrib.admin"]
        settings.INSTALLED_APPS = [*others, "django_tasks_db"]
        settings.TASKS = tasks_setting("django_tasks_db.DatabaseBackend")
        with connection.schema_editor() as editor:
            editor.create_model(apps.get_model("django_tasks_database.DBTaskResult"))
        self.command = import_module("django_tasks_db.management.commands.db_worker")
        # It would close the connection that holds the test's transaction.
        monkeypatch.setattr(self.command, "close_old_connections", lambda: None)

    def work(self):
        self.command.Worker(
            queue_names=["*"],
            excluded_queue_names=[],
            interval=0,
            batch=True,
            backend_name="default",
            startup_delay=False,
            max_tasks=None,
            worker_id="worker",
        ).run()


@pytest.fixture(params=["django_jobgroups", "django-tasks-db"])
def backend(request, db, settings, monkeypatch):
    return Ours() if request.param == "django_jobgroups" else TasksDb(settings, monkeypatch)


def finished(backend, result):
    backend.work()
    result.refresh()
    assert result.is_finished
    return result


def test_a_new_result_is_ready(backend):
    result = examples.add.enqueue(1, b=2)
    for seen in (result, examples.add.get_result(result.id)):
        assert (seen.id, seen.status, seen.backend) == (result.id, "READY", "default")
        assert (seen.args, seen.kwargs, seen.errors, seen.attempts) == ([1], {"b": 2}, [], 0)
        assert seen.started_at is seen.last_attempted_at is seen.finished_at is None
        assert seen.enqueued_at == result.enqueued_at
        assert seen.task == examples.add
        with pytest.raises(ValueError, match="not finished"):
            _ = seen.return_value


def test_success(backend):
    result = finished(backend, examples.add.enqueue(1, 2))
    assert (result.status, result.return_value, result.attempts) == ("SUCCESSFUL", 3, 1)
    assert result.enqueued_at <= result.started_at == result.last_attempted_at <= result.finished_at
    assert result.errors == []


def test_none_is_a_result(backend):
    assert finished(backend, examples.record.enqueue("x")).return_value is None


def test_values_make_a_json_round_trip(backend):
    result = examples.echo.enqueue((1, 2.5), {7: None}, b"text", mark_safe("é"), cls=1, self_=2)
    expected = [[[1, 2.5], {"7": None}, "text", "é"], {"cls": 1, "self_": 2}]
    assert finished(backend, result).return_value == expected


def test_arguments_that_json_lacks_are_refused(backend):
    with pytest.raises(TypeError, match="Unsupported type"):
        examples.echo.enqueue(timezone.now())


@pytest.mark.parametrize(
    ("task", "error", "text"),
    [
        (examples.explode, ValueError, "boom"),
        (examples.leave, SystemExit, "SystemExit: 3"),
        (examples.explode_later, KeyError, "explode_later"),
        (examples.add, TypeError, "missing 2 required"),
        (examples.return_a_set, TypeError, "set"),
    ],
)
def test_failure_is_final_and_recorded(backend, task, error, text, monkeypatch):
    # django-tasks-db finds this out in save(), which would break the test's transaction.
    if task is examples.return_a_set and not backend.is_ours:
        monkeypatch.setattr(transaction, "mark_for_rollback_on_error", transaction.atomic)
    result = finished(backend, task.enqueue())
    assert (result.status, result.attempts) == ("FAILED", 1)
    [recorded] = result.errors
    assert recorded.exception_class is error
    assert text in recorded.traceback
    assert result.started_at <= result.finished_at
    with pytest.raises(ValueError, match="Task failed"):
        _ = result.return_value


def test_async_tasks_and_methods(backend):
    result = async_to_sync(examples.double.aenqueue)(21)
    backend.work()
    async_to_sync(result.arefresh)()
    assert result.return_value == 42
    assert async_to_sync(examples.double.aget_result)(result.id).return_value == 42


def test_context(backend):
    result = finished(backend, examples.introspect.using(priority=4).enqueue("label"))
    assert result.return_value == {
        "attempt": 1,
        "id": result.id,
        "status": "RUNNING",
        "args": ["label"],
        "priority": 4,
        "has_started": True,
    }


def test_higher_priority_runs_first(backend):
    for priority in (0, -100, 100, 1.0):
        examples.record.using(priority=priority).enqueue(str(int(priority)))
    backend.work()
    assert notes() == ["100", "1", "0", "-100"]


def test_run_after(backend):
    tomorrow = timezone.now() + timedelta(days=1)
    later = examples.record.using(run_after=tomorrow).enqueue("later")
    examples.record.using(run_after=tomorrow - timedelta(days=2)).enqueue("overdue")
    backend.work()
    assert notes() == ["overdue"]
    fetched = examples.record.get_result(later.id)
    assert (fetched.status, fetched.task.run_after) == ("READY", tomorrow)


def test_queues(backend):
    result = examples.record.using(queue_name="mail").enqueue("x")
    assert examples.record.get_result(result.id).task.queue_name == "mail"
    with pytest.raises(api.InvalidTask, match="not valid"):
        examples.record.using(queue_name="unlisted")


@pytest.mark.parametrize("result_id", ["", "0", "-1", "nonsense", "9" * 40, "٣", "1\0"])
def test_an_unknown_id(backend, result_id):
    with pytest.raises(api.TaskResultDoesNotExist):
        examples.add.get_result(result_id)


def test_another_tasks_id(backend):
    with pytest.raises(exceptions.TaskResultMismatch):
        examples.add.get_result(examples.explode.enqueue().id)


def test_a_rollback_takes_the_task_back(backend):
    with transaction.atomic():
        result = examples.record.enqueue("x")
        transaction.set_rollback(True)
    with pytest.raises(api.TaskResultDoesNotExist):
        result.refresh()


@pytest.mark.parametrize(
    ("task", "last"),
    [
        (examples.echo, ("finished", "SUCCESSFUL", None)),
        (examples.explode, ("finished", "FAILED", ValueError)),
        (examples.explode_later, ("finished", "FAILED", KeyError)),
    ],
)
def test_signals(backend, heard, task, last):
    task.enqueue()
    backend.work()
    assert heard == [("enqueued", "READY", None), ("started", "RUNNING", None), last]


@pytest.mark.parametrize(("task", "status"), [("echo", "SUCCESSFUL"), ("explode", "FAILED")])
def test_a_finished_receiver_may_refresh(backend, connect, task, status):
    seen = []

    def receiver(task_result, **kwargs):
        task_result.refresh()
        seen.append((task_result.status, len(task_result.errors), bool(task_result.finished_at)))

    connect(api.signals.task_finished, receiver)
    getattr(examples, task).enqueue()
    backend.work()
    assert seen == [(status, int(status == "FAILED"), True)]


def test_a_started_receivers_error_fails_the_task(backend, connect):
    connect(api.signals.task_started, lambda **kwargs: 1 / 0)
    result = finished(backend, examples.record.enqueue("x"))
    assert result.errors[0].exception_class is ZeroDivisionError
    assert notes() == []


def test_difference_the_sender_is_always_the_class_as_django_documents(backend, connect):
    senders = []
    connect(api.signals.task_started, lambda sender, **kwargs: senders.append(sender))
    finished(backend, examples.echo.enqueue())
    instance = examples.echo.get_backend()
    assert senders == [type(instance) if backend.is_ours else instance]


def test_difference_a_finished_receivers_error_does_not_undo_success(backend, connect):
    def receiver(task_result, **kwargs):
        assert task_result.status == "FAILED"

    connect(api.signals.task_finished, receiver)
    status = finished(backend, examples.echo.enqueue()).status
    assert status == ("SUCCESSFUL" if backend.is_ours else "FAILED")


def test_ids_are_uuids(backend):
    result_id = examples.echo.enqueue().id
    assert str(UUID(result_id)) == result_id


def test_difference_nul_and_key_order_survive(backend):
    [[seen], _] = finished(backend, examples.echo.enqueue({"bb": 1, "a": 2})).return_value
    assert list(seen) == (["bb", "a"] if backend.is_ours else ["a", "bb"])
    if backend.is_ours:
        assert finished(backend, examples.add.enqueue("\0", "!")).return_value == "\0!"
    else:
        with pytest.raises(db.DataError):
            examples.add.enqueue("\0", "!")


def test_difference_nan_is_refused_before_it_reaches_the_database(backend):
    with pytest.raises(InvalidArguments if backend.is_ours else db.DataError):
        examples.echo.enqueue(float("nan"))
