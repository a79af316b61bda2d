"""django_jobgroups.backend.task"""

import pickle
from dataclasses import FrozenInstanceError
from datetime import timedelta
from functools import partial, wraps
from secrets import token_hex
from unittest import mock

import django
import pytest
from asgiref.sync import sync_to_async

from django_jobgroups import InvalidArguments, Job, Limit, current_job, hooks, status
from django_jobgroups.backend import api, as_job, task
from django_jobgroups.models import JobRecord
from django_jobgroups.testing import drain, run
from tests.backend.framework import PACKAGE, tasks_setting
from tests.support.internals import Masker, registry
from tests.testapp.models import note, notes

pytestmark = pytest.mark.django_db

HOUR = timedelta(hours=1)


@pytest.fixture(autouse=True)
def _forget_tasks():
    known = dict(registry.definitions)
    yield
    registry.definitions.clear()
    registry.definitions.update(known)


def send(order_id, error=None):
    note(f"sent {order_id}")
    if error:
        raise {"key": KeyError, "value": ValueError}[error]("No such order.")
    return order_id


@task(max_attempts=2)
def at_import():
    pass


class Audited:
    def on_failure(self, error):
        note(f"audited {self.args}")


class Stamped(Job):
    stamp: str = ""

    class Meta:
        queue = "mail"
        max_attempts = 2
        retry_delay = HOUR

    def on_enqueue(self):
        self.stamp = "stamped"

    @hooks.around_job_attempt
    def around(self):
        note(f"{self.stamp} {current_job().queue}")
        yield


def test_it_gives_a_task_of_djangos_that_another_backend_can_run(settings):
    settings.TASKS = tasks_setting(f"{PACKAGE}.backends.immediate.ImmediateBackend")
    ported = task(max_attempts=5, mixins=[Audited], name="mail.send")(send)
    assert isinstance(ported, api.Task)
    assert ported.using(unique_key="a", run_after=HOUR).enqueue(7).return_value == 7


def test_mixins_bring_their_hooks_callbacks_fields_and_options(heard):
    result = task(mixins=[Audited, Stamped])(send).enqueue(7, "value")
    assert drain(raise_errors=False, advance=HOUR) == 2
    assert notes() == ["stamped mail", "sent 7"] * 2 + ["audited [7, 'value']"]
    assert (heard[-1], status(result.id).state) == (("finished", "FAILED", ValueError), "failed")


@pytest.mark.parametrize("option", [{"retry_delay": HOUR}, {"retry_on": (KeyError,)}])
def test_an_option_for_retries_is_refused_without_attempts(option):
    with pytest.raises(api.InvalidTask, match="would do nothing, as a task has one attempt"):
        task(**option)(send)
    assert task(**option, mixins=[Stamped])(send).enqueue(7).status == "READY"


def test_a_mixins_field_is_shown_so_that_its_secret_can_be_masked():
    task(mixins=[Stamped])(send).enqueue(7)
    record = JobRecord.objects.get()
    assert Masker(record.name).fields(record.arguments).keys() == {"args", "kwargs", "stamp"}


def test_a_large_call_has_a_status_although_a_mixin_has_a_field():
    large = token_hex(1200)  # Large even once PostgreSQL has compressed it.
    result = task(mixins=[Stamped], discard_on=(KeyError,))(send).enqueue(large, "key")
    assert status(result.id).state == "waiting"
    drain()
    result.refresh()
    assert (result.status, status(result.id).state) == ("FAILED", "failed")


def test_mixins_with_a_common_base_merge_their_options_along_the_mro():
    class Plain(Stamped):
        pass

    class Urgent(Stamped):
        class Meta:
            queue = "default"

    task(mixins=[Plain, Urgent])(send).enqueue(7)
    assert JobRecord.objects.get().queue == "default"


class Then(Job):
    job: Job

    def perform(self):
        self.job.enqueue()


def test_a_task_in_a_jobs_field_keeps_its_queue_or_is_refused():
    mailing = task(queue="mail")(send)
    run(Then(job=as_job(mailing, 7)))
    assert JobRecord.objects.get().queue == "mail"
    with pytest.raises(InvalidArguments, match="would lose the queue and priority"):
        Then(job=as_job(mailing.using(queue_name="default"), 7)).enqueue()


def test_a_name_survives_a_move():
    old = task(send).enqueue(1)
    JobRecord.objects.update(name="shop.tasks.send")
    new = task(name="mail.send", aliases=["shop.tasks.send"])(send).enqueue(2)
    assert JobRecord.objects.latest("pk").name == "mail.send"
    drain()
    old.refresh(), new.refresh()
    assert (old.return_value, new.return_value) == (1, 2)


def test_a_discarded_task_has_failed_and_leaves_no_job():
    result = task(discard_on=(KeyError,), max_attempts=3)(send).enqueue(7, "key")
    drain()
    result.refresh()
    assert (result.status, result.attempts, result.args) == ("FAILED", 1, [7, "key"])
    assert [error.exception_class for error in result.errors] == [KeyError]
    assert (status(result.id).error, JobRecord.objects.count()) == ("'No such order.'", 0)


@pytest.mark.parametrize(("replace", "sent"), [(False, 1), (True, 2)])
def test_using_takes_the_options_of_an_enqueue(replace, sent):
    unique = task(send).using(unique_key="a", replace=replace, run_after=HOUR)
    first, second = (unique.using(limit=Limit("k"), expires_after=HOUR).enqueue(n) for n in (1, 2))
    record = JobRecord.objects.get()
    assert (record.limit_key, record.expires_at - record.run_after) == ("k", HOUR)
    assert (first.id, second.args) == (second.id, [sent])
    drain(advance=HOUR)
    assert status(first.id).result == sent
    with pytest.raises(api.InvalidTask, match=r"as_job\(\) takes no unique_key"):
        as_job(unique, 1)


def test_its_methods_can_be_patched_and_its_fields_cannot():
    ported = task(send)
    with mock.patch.object(ported, "enqueue") as enqueue:
        ported.enqueue(1), ported.using(run_after=HOUR).enqueue(2)
    assert (enqueue.call_args_list, JobRecord.objects.count()) == ([mock.call(1), mock.call(2)], 0)
    assert ported.enqueue(3).args == [3]
    with pytest.raises(FrozenInstanceError):
        ported.priority = 1


@pytest.mark.skipif(django.VERSION < (6, 1), reason="Tasks can be pickled from Django 6.1 on.")
def test_it_can_be_pickled():
    assert pickle.loads(pickle.dumps(at_import)).job_options == {"max_attempts": 2}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: task(bind=True)(send), r"bind is Celery's word: call current_job\(\)"),
        (lambda: task(base=Audited)(send), "use mixins"),
        (lambda: task(max_atempts=3)(send), "max_atempts is not an option"),
        (lambda: task(retry_delay=30)(send), "^retry_delay must be a timedelta"),
        (lambda: task(mixins=Audited)(send), "mixins must be a list of classes"),
        (lambda: task(mixins=[type("M", (), {"max_retries": 1})])(send), "use max_attempts"),
        (
            lambda: task(mixins=[type("M", (Job,), {"__annotations__": {"a": int}})])(send),
            "default",
        ),
        (lambda: task(send).using(countdown=3), "enqueue it with run_after"),
        (lambda: task(send).delay(3), r"delay is Celery's word: use enqueue"),
    ],
)
def test_a_mistake_is_named_where_it_is_written(mistake, message):
    with pytest.raises((TypeError, AttributeError, api.InvalidTask), match=message):
        mistake()


def bound(self, number): ...


def declined():
    raise KeyError("declined")


@pytest.mark.parametrize(
    ("function", "args", "kwargs", "message"),
    [
        (bound, [1], {}, "missing a required argument: 'number'. bind is Celery's word"),
        (declined, [], {"countdown": 3}, "enqueue it with run_after"),
        (declined, [1], {}, r"declined\(\) cannot be called so: too many positional"),
    ],
)
def test_a_call_that_cannot_work_is_refused_where_it_is_enqueued(function, args, kwargs, message):
    for enqueue in (task(function).enqueue, partial(as_job, task(function))):
        with pytest.raises(TypeError, match=message):
            enqueue(*args, **kwargs)
    assert not JobRecord.objects.exists()


def test_numbers_that_celery_takes_are_refused_by_name():
    with pytest.raises(TypeError, match="max_attempts cannot be None"):
        task(max_attempts=None)
    with pytest.raises(ValueError, match="run_after must be a timedelta"):
        task(declined).using(run_after=60)
    with pytest.raises(TypeError, match=r"result's \.id"):
        status(task(declined).enqueue())


@pytest.mark.parametrize(("discard_on", "is_an_error"), [((KeyError,), False), ((), True)])
def test_django_logs_an_expected_error_as_none(caplog, discard_on, is_an_error):
    task(declined, discard_on=discard_on).enqueue()
    drain(raise_errors=False)
    from_django = [each.levelname for each in caplog.records if each.name != "django_jobgroups"]
    assert ("ERROR" in from_django) == is_an_error


def plainly_wrapped(function):
    return wraps(function)(lambda: function())


@plainly_wrapped
async def wrapped_coroutine():
    await sync_to_async(note)("awaited")
    return (1, 2)


@plainly_wrapped
def wrapped_generator():
    yield


@pytest.mark.parametrize("keep_result", [False, True])
def test_a_body_under_a_plain_decorator_runs_or_is_no_success(keep_result):
    functions = wrapped_coroutine, wrapped_generator
    ids = [task(function, keep_result=keep_result).enqueue().id for function in functions]
    drain(raise_errors=False)
    assert ([status(each).state for each in ids], notes()) == (["succeeded", "failed"], ["awaited"])
    assert status(ids[0]).result == ([1, 2] if keep_result else None)
