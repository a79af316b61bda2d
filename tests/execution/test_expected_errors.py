"""retry_delay, Retry and discard_on."""

import asyncio
import logging
from datetime import timedelta

import pytest
from django.db.models.functions import Now

from django_jobgroups import Job, Limit, Retry, Snooze, controls, current_job, status
from django_jobgroups.models import JobAttempt, JobGroup, JobRecord, Pause
from django_jobgroups.testing import drain, run
from tests.support.queue import counts, state
from tests.support.waiting import eventually
from tests.testapp.jobs import Note
from tests.testapp.models import Account, note, notes

pytestmark = pytest.mark.django_db

MINUTE = timedelta(minutes=1)


def minutes_to_wait():
    record = JobRecord.objects.annotate(now=Now()).get()
    return round((record.run_after - record.now) / MINUTE)


class Fixed(Job):
    class Meta:
        retry_delay = 3 * MINUTE

    def perform(self):
        raise ValueError


class Growing(Fixed):
    class Meta:
        def retry_delay(attempt):
            return 10 * attempt * MINUTE


class WithMethod(Growing):
    def retry_delay(self, attempt):
        return super().retry_delay(attempt) + MINUTE


class Asking(Fixed):
    class Meta:
        retry_on = ()
        discard_on = (Exception,)
        max_attempts = 3

    def perform(self):
        raise Retry(7 * MINUTE)


class AskingInGroup(Asking):
    async def perform(self):
        async def ask():
            super(AskingInGroup, self).perform()

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(ask())


@pytest.mark.parametrize(
    ("kind", "minutes"),
    [(Fixed, 3), (Growing, 20), (WithMethod, 21), (Asking, 7), (AskingInGroup, 7)],
)
def test_the_delay_before_the_third_attempt(kind, minutes):
    record = kind().enqueue()
    drain(raise_errors=False)
    record.run_now()
    drain(raise_errors=False)
    assert (minutes_to_wait(), JobRecord.objects.get().attempts) == (minutes, 2)


def test_a_retry_counts_and_the_last_one_fails():
    Asking().enqueue()
    with pytest.raises(Retry, match="again in 0:07:00"):
        drain(advance=60 * MINUTE)
    assert JobRecord.objects.values_list("state", "attempts").get() == ("failed", 3)


class Rejected(Exception):
    pass


class Checkout(Job):
    password: str = "hunter2hunter2"

    class Meta:
        discard_on = (Rejected,)
        atomic = True

    def perform(self):
        Account.objects.create(name="undone")
        raise Rejected(f"Sold out, {self.password}.")

    def on_failure(self, error):
        note(f"told {type(error).__name__} at {current_job().attempt}")


@pytest.mark.parametrize("policy", ["hold", "cancel"])
def test_a_discard_runs_the_failure_hooks_and_holds_nothing(policy, caplog):
    caplog.set_level(logging.INFO)
    with JobGroup.objects.open(failure_policy=policy) as group:
        record, _ = (
            group.enqueue(job, limit=Limit("a", ordered=True))
            for job in (Checkout(), Note(label="next"))
        )
    drain()
    assert (notes(), Account.objects.count()) == (["told Rejected at 1", "next"], 0)
    assert (state(group), counts(group)) == ("completed", (2, 1, 0, 1, 0))
    assert {each.levelname for each in caplog.records} == {"INFO"}
    attempt = JobAttempt.objects.get(job_id=record.pk)
    assert (attempt.outcome, attempt.error_type) == ("cancelled", f"{__name__}.Rejected")
    seen = status(record.token)
    assert (seen.state, seen.error.startswith("Sold out, "), "hunter" in seen.error) == (
        *("failed", True, False),
    )


def test_run_raises_what_it_discards():
    with pytest.raises(Rejected):
        run(Checkout())


def test_a_discard_is_gone_after_keep_finished(jobworker):
    token = Checkout().enqueue().token
    jobworker(KEEP_FINISHED=timedelta(0))
    eventually(lambda: notes() and status(token).state == "unknown")


class Pausing(Job):
    where: str

    class Meta:
        atomic = True

    def perform(self):
        self.pause_in("perform")
        raise Snooze(MINUTE)

    def on_after(self):
        self.pause_in("on_after")

    def pause_in(self, place):
        if self.where == place:
            controls.pause(queue="mail")


@pytest.mark.parametrize(("where", "is_kept"), [("perform", False), ("on_after", True)])
def test_a_pause_that_an_atomic_job_rolls_back_is_logged(where, is_kept, caplog):
    Pausing(where=where).enqueue()
    drain()
    assert (Pause.objects.exists(), "in on_after()" in caplog.text) == (is_kept, not is_kept)
