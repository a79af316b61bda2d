import logging
import traceback
from dataclasses import dataclass

import pytest
from django.db import transaction

from django_jobgroups import Job, signals
from django_jobgroups.backend import api
from django_jobgroups.models import JobRecord
from django_jobgroups.testing import drain
from tests.backend.framework import PACKAGE, tasks_setting
from tests.reports.leaks import SECRET, Charge, Refused, sign_in

pytestmark = pytest.mark.django_db

logger = logging.getLogger("django_jobgroups")


class Calls(Job):
    password: str = SECRET

    class Meta:
        max_attempts = 1

    def perform(self):
        Calls.action()


@pytest.fixture
def in_a_job(monkeypatch):
    def run(action):
        monkeypatch.setattr(Calls, "action", action, raising=False)
        Calls().enqueue()
        drain(raise_errors=False)

    return run


def all_that_a_formatter_could_show(caplog):
    parts = [caplog.text]
    for record in caplog.records:
        parts.append(repr(vars(record)))
        if record.exc_info:
            error = record.exc_info[1]
            parts += [repr(vars(error)), *traceback.format_exception(error)]
    return "".join(parts)


@pytest.mark.parametrize("padding", [0, 10_000])
def test_the_log_is_masked_and_the_error_itself_is_not(caplog, connect, padding):
    heard = []
    connect(signals.job_failed, lambda error, **kwargs: heard.append(error))
    Charge(api_token=SECRET, padding="x" * padding).enqueue()
    drain(raise_errors=False)

    assert SECRET not in all_that_a_formatter_could_show(caplog)
    stored = JobRecord.objects.get().last_error
    assert SECRET in stored
    assert stored.replace(SECRET, "********") in caplog.text
    assert caplog.records[-1].exc_info[0] is Refused
    assert [(type(error), error.credential) for error in heard] == [(Refused, SECRET)]


@dataclass(frozen=True)
class FrozenAndFalsy(Exception):
    detail: str

    def __len__(self):
        return 0


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def linked(error, **attributes):
    for name, value in attributes.items():
        setattr(error, f"__{name}__", value)
    return error


def cycle():
    first = ValueError("first")
    return linked(first, context=linked(KeyError(SECRET), context=first))


def long_chain():
    error = ValueError(SECRET)
    for _ in range(1500):
        error = linked(ValueError(), context=error)
    return error


@pytest.mark.parametrize(
    "make",
    [
        lambda: linked(ValueError(), cause=KeyError(SECRET)),
        lambda: linked(ValueError(), notes=[f"with {SECRET}"]),
        lambda: ExceptionGroup("all", [OSError(), ExceptionGroup("some", [KeyError(SECRET)])]),
        lambda: BaseExceptionGroup(SECRET, [SystemExit(SECRET)]),
        lambda: FrozenAndFalsy(SECRET),
        cycle,
        long_chain,
    ],
)
def test_a_traceback_loses_the_secret_and_nothing_else(in_a_job, caplog, make):
    error = make()
    before = "".join(traceback.format_exception(error))
    in_a_job(lambda: logger.error("Failed.", exc_info=(type(error), error, None)))

    [record] = caplog.records
    logged = "".join(traceback.format_exception(record.exc_info[1]))
    assert logged == before.replace(SECRET, "********") != before
    assert "".join(traceback.format_exception(error)) == before


@pytest.mark.parametrize(
    "error", [Unprintable(SECRET), SyntaxError("bad", ("file", 1, 1, SECRET))], ids=type
)
def test_a_secret_outside_the_message_is_masked(in_a_job, caplog, error):
    in_a_job(lambda: logger.error("Failed.", exc_info=error))
    assert type(error).__name__ in caplog.text
    assert SECRET not in all_that_a_formatter_could_show(caplog)


def test_an_error_with_no_secret_is_logged_as_itself(in_a_job, caplog):
    error = ValueError("line 3")
    in_a_job(lambda: logger.error("Row %d failed.", 3, exc_info=error))
    [record] = caplog.records
    assert (record.args, record.exc_info[1]) == ((3,), error)


def test_a_message_is_masked_inside_a_job_and_outside(in_a_job, caplog):
    in_a_job(lambda: logger.error("100%% sure of %s", SECRET))
    logger.error("Lost %s", f"postgres://ann:{SECRET}@db")
    assert caplog.messages == ["100% sure of ********", "Lost postgres://ann:********@db"]


def test_a_secret_in_the_metadata_is_masked(in_a_job, caplog, connect):
    connect(signals.job_enqueuing, lambda metadata, **kwargs: metadata.update(jwt="abc.def"))
    in_a_job(lambda: logger.error("Got abc.def"))
    assert caplog.messages == ["Got ********"]


@pytest.mark.django_db(transaction=True)
def test_a_robust_callback_s_error_is_masked(in_a_job, caplog):
    in_a_job(lambda: transaction.on_commit(lambda: int(SECRET), robust=True))
    assert "ValueError" in caplog.text
    assert SECRET not in all_that_a_formatter_could_show(caplog)


def test_a_failed_task_is_masked_in_django_s_loggers(settings, caplog, connect):
    settings.TASKS = tasks_setting()
    connect(api.signals.task_finished, lambda task_result, **kwargs: int(task_result.args[1]))
    sign_in.enqueue("ann", SECRET)
    drain(raise_errors=False)

    loggers = {record.name for record in caplog.records if record.exc_info}
    assert loggers >= {"django_jobgroups", PACKAGE, "django.dispatch"}
    assert "ann cannot use ********" in caplog.text
    assert SECRET not in all_that_a_formatter_could_show(caplog)


def test_a_job_that_logs_nothing_is_not_searched(in_a_job, monkeypatch):
    searched = []
    monkeypatch.setattr(
        "django_jobgroups.masking.secrets.Secrets.collect", lambda *args: searched.append(args)
    )
    in_a_job(lambda: None)
    assert not searched
    in_a_job(lambda: logger.error("Something."))
    assert searched
