"""Limits and pauses over several real workers."""

import asyncio
import time
from collections import defaultdict
from datetime import timedelta
from functools import partial

import pytest
from asgiref.sync import sync_to_async

from django_jobgroups import Job, Limit, Snooze, controls, current_job, enqueue_many
from django_jobgroups.models import JobGroup, JobRecord, Pause
from tests.limits.shortcuts import ORDERED, add, states
from tests.support.internals import PAGE_SIZE
from tests.support.marks import mark, wait_for
from tests.support.processes import database_settings
from tests.support.queue import state
from tests.support.waiting import eventually
from tests.testapp.jobs import Noop, Note
from tests.testapp.models import note, notes
from tests.worker.resilience.jobs import Wait, wait_until_none_is_left

NO_POLL = {"POLL_INTERVAL": timedelta(hours=1)}


class Step(Job):
    key: str
    number: int

    def retry_delay(self, attempt):
        return timedelta(0)

    def perform(self):
        running = JobRecord.objects.filter(limit_key=self.key, state="running").count()
        if self.number % 4 == 1 and current_job().attempt == 1:
            raise ConnectionError
        note(f"{self.key} {self.number} {running}")


class AsyncStep(Step):
    async def perform(self):
        await asyncio.sleep(0)
        await sync_to_async(Step.perform)(self)


def test_order_and_concurrency_hold_over_workers_queues_and_retries(jobworker, route):
    limits = [
        *(Limit(f"in-order-{n}", ordered=True) for n in range(5)),
        Limit("two", concurrency=2),
    ]
    for number in range(12):
        for limit in limits:
            job = (AsyncStep if number % 3 else Step)(key=limit.key, number=number)
            job.enqueue(limit=limit, queue=f"q{number % 2}", priority=number % 5)
    for flags in ([], ["--queues", "q0"], ["--queues", "q1"]):
        jobworker(*flags, database=route)
    wait_until_none_is_left()

    seen = defaultdict(list)
    for key, number, running in map(str.split, notes()):
        seen[key].append(int(number))
        assert int(running) <= (2 if key == "two" else 1)
    assert sorted(seen.pop("two")) == list(range(12))
    assert list(seen.values()) == [list(range(12))] * 5


def test_a_freed_slot_or_token_is_used_with_no_poll(jobworker):
    add(ORDERED, *range(20))
    add(Limit("b", rate="50/s"), *range(20))
    with JobGroup.objects.open(max_concurrency=2) as group:
        group.enqueue_many([Noop()] * 10, limit=Limit("c", ordered=True))
    jobworker(**NO_POLL)
    eventually(lambda: len(notes()) == 40 and state(group) == "completed")


def test_a_crash_frees_the_slot_and_keeps_the_order(jobworker):
    Wait(label="first").enqueue(limit=ORDERED)
    add(ORDERED, "second")
    worker = jobworker()
    wait_for("first")
    worker.children()[0].kill()
    wait_for("first", times=2)
    mark("go")
    wait_until_none_is_left()
    assert notes() == ["done first", "second"]


@pytest.mark.parametrize("limit", [None, Limit("a")])
@pytest.mark.parametrize("choice", [{"queue": "mail"}, {"job": Wait}])
def test_a_pause_and_its_end_reach_a_worker_with_no_poll(jobworker, choice, limit):
    controls.pause(**choice)
    enqueue_many([Wait(label="paused")] * 3, queue="mail", limit=limit)
    add(limit, "other", queue="mail" if "job" in choice else "default")
    jobworker(**NO_POLL)
    eventually(notes)
    assert not JobRecord.objects.filter(name__endswith="Wait", claim__gt=0).exists()
    mark("go")
    controls.resume(**choice)
    wait_until_none_is_left()


def test_a_burst_waits_for_a_rate_but_not_for_a_pause_or_a_failed_head(jobworker):
    add(Limit("rate", rate="20/s"), *range(5))
    add(Limit("paused"), "paused")
    add(ORDERED, "failed", "behind")
    JobRecord.objects.filter(arguments__contains="failed").update(state="failed")
    controls.pause(key="paused")
    assert jobworker("--burst").wait() == 0
    assert (len(notes()), states()) == (5, ["ready", "failed", "ready"])


def test_a_queues_override_wins_over_the_settings_at_once(jobworker):
    add(None, *range(20), queue="mail")
    jobworker(RATE_LIMITS={"mail": "1/d"}, **NO_POLL)
    eventually(notes)
    controls.set_limit(queue="mail", rate="1000/s")
    wait_until_none_is_left()


class OfEndpoint(Note):
    def limited_by(self):
        return Limit(self.label, ordered=True)


@pytest.mark.parametrize("are_stuck", [False, True])
def test_a_burst_gets_through_several_pages_of_keys(jobworker, are_stuck):
    crowd = [OfEndpoint(label=f"crowd {n}") for n in range(2 * PAGE_SIZE + 10)]
    enqueue_many(crowd, run_after=timedelta(hours=are_stuck))
    enqueue_many([*crowd, *[OfEndpoint(label="last")] * 20])
    assert jobworker("--burst").wait() == 0
    assert (len(notes("last")), len(notes("crowd"))) == (20, 0 if are_stuck else 2 * len(crowd))


class Mixed(Note):
    def limited_by(self):
        return Limit(self.label, rate="1/h")

    def perform(self):
        if self.label.endswith("0"):
            time.sleep(0.15)  # Long enough for the jobs behind it to be handed back.
        super().perform()


def test_a_job_that_is_handed_back_has_not_spent_its_token(jobworker):
    enqueue_many(Mixed(label=f"key {number:03}") for number in range(1, 101))
    jobworker("--threads", 1)
    eventually(lambda: len(notes()) == 100)


class Shared(Job):
    def perform(self):
        running = JobRecord.objects.filter(state="running")
        own = running.filter(limit_key=JobRecord.objects.get(pk=current_job().id).limit_key)
        note(f"{running.count()} {own.count()}")


@pytest.fixture
def listening_worker(jobworker, route):
    """One that never polls. So it listens directly, as no notification comes through the pooler."""
    databases = {"default": route or database_settings(), "direct": database_settings()}
    return partial(
        jobworker, settings={"DATABASES": databases}, LISTEN_DATABASE="direct", **NO_POLL
    )


def test_room_that_another_queues_worker_frees_is_used_with_no_poll(listening_worker):
    crm = Limit("crm", concurrency=1)
    Wait(label="holder").enqueue(queue="mail", limit=crm)
    listening_worker("--queues", "mail")
    wait_for("holder")
    Note(label="behind").enqueue(limit=crm)
    Note(label="beside").enqueue()
    listening_worker("--queues", "default")
    eventually(lambda: JobRecord.objects.count() == 2)
    assert notes() == ["beside"]
    mark("go")
    eventually(lambda: notes("behind"))


def test_several_limits_and_max_concurrency_hold_over_workers_with_no_poll(listening_worker):
    crm = Limit("crm", concurrency=3)
    for number in range(6):
        with JobGroup.objects.open(max_concurrency=2) as group:
            for tenant in "abc":
                limits = [Limit(tenant, concurrency=2), crm, Limit("api", rate="1000/2s")]
                group.enqueue_many([Shared()] * 5, limit=limits, queue=f"q{number % 2}")
    for flags in ([], ["--queues", "q1"]):
        listening_worker(*flags)
    wait_until_none_is_left()
    counts = [[*map(int, label.split())] for label in notes()]
    assert len(counts) == 90
    assert [each for each in counts if each[0] > 3 or each[1] > 2] == []


class Relay(Job):
    """Keeps its key busy for good."""

    key: str

    def perform(self):
        self.enqueue(queue=self.key, limit=Limit(self.key, concurrency=1))
        time.sleep(0.2)  # The job's work.


def test_a_job_gets_through_limits_that_other_workers_keep_busy(jobworker):
    for key in "xyz":
        enqueue_many([Relay(key=key)] * 3, queue=key, limit=Limit(key, concurrency=1))
    jobworker("--queues", "x,y,z").wait_for_output("Started")
    jobworker("--queues", "default")
    limits = [Limit("own"), *(Limit(key, concurrency=1) for key in "xyz")]
    enqueue_many([Note(label="through")] * 2, limit=limits)
    eventually(lambda: len(notes("through")) == 2)


class Search(Job):
    api_token: str

    def perform(self):
        raise Snooze(timedelta(hours=1), whole_key=True)


def test_a_worker_notes_a_snoozed_key_without_its_secret(jobworker):
    Search(api_token="hunter2222").enqueue(limit=Limit("api:hunter2222"))
    assert jobworker("--burst").wait() == 0
    assert Pause.objects.get().shown_as == "api:********"
