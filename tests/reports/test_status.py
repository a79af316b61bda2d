"""status()"""

import re
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ValidationError
from django.db.models import F
from django.db.models.functions import Now

from django_jobgroups import Job, PermanentError, astatus, current_job, status
from django_jobgroups.backend import task
from django_jobgroups.models import JobAttempt, JobGroup, JobRecord, Result
from django_jobgroups.testing import drain
from tests.backend.framework import tasks_setting
from tests.support.queue import claim_members, filled
from tests.testapp.jobs import Fail, Noop
from tests.testapp.models import Account

pytestmark = pytest.mark.django_db

HOUR = timedelta(hours=1)
seen = []


def states(*tokens):
    return [(each.state, each.is_finished) for each in map(status, tokens)]


class Export(Job):
    password: str = "hunter2hunter2"
    ending: str = "return"

    class Meta:
        keep_result = True
        max_attempts = 1
        discard_on = (ValidationError,)

    def perform(self) -> Account:
        current_job().report_progress(1, 2, f"Logging in with {self.password}")
        seen.append(status(JobRecord.objects.get(pk=current_job().id).token))
        if self.ending == "return":
            return Account.objects.create(name="acme")
        if self.ending == "bad result":
            return 7
        kind = {"permanent": PermanentError, "bug": KeyError, "invalid": ValidationError}
        raise kind[self.ending](f"Not with {self.password}")


def test_a_job_from_its_enqueue_to_its_last_trace(django_assert_num_queries):
    token = Export().enqueue().token
    assert re.fullmatch(r"[A-Za-z0-9_-]+", token)
    with django_assert_num_queries(1):
        assert states(token) == [("waiting", False)]
    drain()
    assert (seen[-1].state, seen[-1].done, seen[-1].total) == ("running", 1, 2)
    assert re.fullmatch(r"Logging in with \W+", seen[-1].message)
    assert async_to_sync(astatus)(token).result == Account.objects.get()
    for kept in (Account, Result):
        kept.objects.all().delete()
        assert (states(token), status(token).result) == ([("succeeded", True)], None)
    JobAttempt.objects.all().delete()
    assert states(token) == [("unknown", True)]


@pytest.mark.parametrize(
    ("ending", "is_told"),
    [("permanent", True), ("invalid", True), ("bug", False), ("bad result", False)],
)
def test_only_an_error_that_is_meant_for_the_customer_is_shown(ending, is_told):
    token = Export(ending=ending).enqueue().token
    drain(raise_errors=False)
    for _ in range(2):
        failed = status(token)
        assert (failed.state, failed.error is not None) == ("failed", is_told)
        assert re.fullmatch(r"Not with \W+|", failed.error or "")
        JobRecord.objects.all().delete()


def nothing():
    pass


@pytest.mark.parametrize("keeps_history", [True, False])
@pytest.mark.parametrize("way", ["cancel", "delete", "group", "expiry"])
def test_a_job_or_task_that_never_ran(settings, way, keeps_history):
    settings.TASKS, settings.JOBGROUPS = tasks_setting(), {"KEEP_HISTORY": HOUR * keeps_history}
    group = JobGroup.objects.create()
    tokens = group.enqueue(Noop()).token, task(nothing).enqueue().id
    JobRecord.objects.update(group=group)
    if way == "expiry":
        JobRecord.objects.update(expires_at=Now())
        assert states(*tokens) == [("expired", True)] * 2
    else:
        group.cancel() if way == "group" else getattr(JobRecord.objects.all(), way)()
    drain()
    assert states(*tokens) == [("expired" if way == "expiry" else "cancelled", True)] * 2


def test_a_success_that_has_left_no_trace_is_not_taken_for_its_earlier_failure(monkeypatch):
    class Quiet(Fail):
        class Meta:
            history = False

    record = Quiet().enqueue()
    drain(raise_errors=False)
    monkeypatch.setattr(Quiet, "perform", Noop.perform)
    record.retry()
    drain()
    assert status(record.token).state == "unknown"


def test_a_token_cannot_be_made_up_or_used_elsewhere(settings):
    settings.TASKS = tasks_setting()
    record, result_id = Noop().enqueue(), task(nothing).enqueue().id
    token = record.token
    forged = [
        *(None, "", 7, str(record.pk), "\0", "é" * 10**6, token[:-1], f"g{token[1:]}"),
        token.replace(str(record.pk), str(record.pk + 1), 1),
        result_id[:-1] + ("0" if result_id[-1] != "0" else "1"),
    ]
    assert set(states(*forged)) == {("unknown", True)}
    settings.SECRET_KEY_FALLBACKS, settings.SECRET_KEY = [settings.SECRET_KEY], "new"
    assert status(token).state == "waiting"
    JobRecord.objects.update(enqueued_at=F("enqueued_at") + timedelta(microseconds=1))
    assert status(token).state == "unknown"


def test_a_group_through_its_life(django_assert_num_queries):
    with JobGroup.objects.open(blocked=True) as root:
        with JobGroup.objects.open(parent=root) as first:
            first.enqueue_many([Noop(), Fail()])
        with JobGroup.objects.open(parent=root, after=[first]) as second:
            second.enqueue(Noop())
    with django_assert_num_queries(1):
        assert states(root.token) == [("waiting", False)]
    root.unblock()
    drain(raise_errors=False)
    assert states(root.token, second.token) == [("failed", True), ("waiting", False)]
    assert (status(root.token).done, status(root.token).total) == (2, 3)
    assert (status(root.token).failed, status(root.token).cancelled) == (1, 0)
    root.discard_failed()
    drain()
    assert (status(root.token).failed, status(root.token).cancelled) == (0, 1)
    assert states(root.token) == [("succeeded", True)]
    token = root.token
    root.delete()
    assert states(token) == [("unknown", True)]


def test_a_group_runs_from_its_first_claim_and_is_cancelled_before_it_has_ended():
    group = filled(Noop())
    assert states(group.token) == [("waiting", False)]
    claim_members(group)
    assert states(group.token) == [("running", False)]
    group.cancel()
    assert states(group.token) == [("cancelled", False)]
