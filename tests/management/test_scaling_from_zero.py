"""With no worker up, stats() shows as runnable whatever a new one would start."""

from datetime import timedelta

import pytest
from django.db import transaction
from django.db.models.functions import Now

from django_jobgroups import Limit, enqueue_many, stats
from django_jobgroups.limits import reports
from django_jobgroups.models import JobGroup, JobRecord, Schedule, ScheduleSlot, Worker
from django_jobgroups.testing import drain
from tests.limits.shortcuts import ORDERED, add, claim_all
from tests.support.internals import Scheduler, workers
from tests.support.queue import FAILED, filled, finish
from tests.testapp.jobs import Noop, Note

# No transaction commits here, so nothing is settled on the way.
pytestmark = pytest.mark.django_db

HOUR = timedelta(hours=1)
ENTRY = {"job": "tests.testapp.jobs.Noop", "every": HOUR}


def runnable():
    queue = stats()["queues"]["default"]
    assert (queue["oldest_runnable_age"] is not None) == bool(queue["runnable"])
    return queue["runnable"]


@pytest.mark.parametrize("is_reaped", [False, True])
def test_the_job_of_a_worker_that_has_died(is_reaped):
    add(ORDERED, *range(100))
    claim_all()
    JobRecord.objects.filter(state="running").update(worker_id=workers.register("a", 1, [], 1)[0])
    assert runnable() == 0
    Worker.objects.all().delete() if is_reaped else Worker.objects.update(expires_at=Now() - HOUR)
    assert [stats()["queues"]["default"][n] for n in ("runnable", "running", "held")] == [1, 0, 99]


@pytest.mark.parametrize("follower", ["callback", "stage", "parent's callback", "cancellation"])
def test_what_follows_an_end_that_no_worker_has_recorded(follower):
    if follower in ("callback", "cancellation"):
        filled(Noop(), failure_policy="cancel")
    else:
        with transaction.atomic():
            root = JobGroup.objects.create(
                on_completion_job=Noop() if "parent" in follower else None
            )
            with JobGroup.objects.open(parent=root) as group:
                group.enqueue(Noop())
            root.mark_queueing_complete()
        if follower == "stage":
            with JobGroup.objects.open(after=[group]) as later:
                later.enqueue(Noop())
    claims = claim_all()
    assert runnable() == 0
    finish(claims, FAILED) if follower == "cancellation" else finish(claims)
    assert (runnable(), drain(), runnable()) == (1, 1, 0)


def test_an_unblocked_and_an_overdue_group():
    approved, overdue = (filled(Noop(), blocked=True, cancel_after=HOUR) for _ in range(2))
    assert runnable() == 0
    approved.unblock()
    assert (runnable(), drain(), runnable()) == (1, 2, 0)
    JobGroup.objects.filter(pk=overdue.pk).update(cancel_at=Now())
    assert (runnable(), drain(), runnable()) == (1, 1, 0)


def test_a_key_whose_holder_has_expired():
    JobGroup.objects.create(blocked=True).enqueue(Noop(), limit=ORDERED, expires_after=HOUR)
    add(ORDERED, "behind")
    assert runnable() == 0
    JobRecord.objects.exclude(expires_at=None).update(expires_at=Now())
    assert (runnable(), drain()) == (1, 1)


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_schedule_that_is_due(settings, is_stored):
    if is_stored:
        Schedule.objects.create(name="hourly", **ENTRY)
    else:
        settings.JOBGROUPS = {"SCHEDULE": {"hourly": ENTRY}}
    Scheduler().fire_due()
    assert runnable() == 0
    ScheduleSlot.objects.update(fired_until=Now() - HOUR)
    Schedule.objects.update(due_at=Now())
    assert runnable() == 1


class OfKey(Note):
    def limited_by(self):
        return Limit(self.label, ordered=True)


def test_a_healthy_key_behind_more_waiting_ones_than_are_usually_looked_at(monkeypatch):
    monkeypatch.setattr(reports, "PAGE_SIZE", 2)
    crowd = [OfKey(label=f"crowd {number}") for number in range(20)]
    enqueue_many(crowd, run_after=HOUR)
    enqueue_many([*crowd, OfKey(label="last")])
    assert runnable() == 1
