"""Fairness, prefetching, claiming and heartbeats, without processes and on a clock of our own."""

import sys
import time
from datetime import timedelta
from itertools import islice
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from django.db.models.functions import Now

from django_jobgroups import Limit, enqueue_many
from django_jobgroups.claiming import workers
from django_jobgroups.claiming.claimer import START_WITHIN_SECONDS, Claimer
from django_jobgroups.claiming.fairness import Fairness
from django_jobgroups.claiming.handover import GIVE_WAY_SECONDS
from django_jobgroups.claiming.lanes import Lane
from django_jobgroups.claiming.prefetch import MAX_BATCH, Capacity, Prefetch
from django_jobgroups.db import sessions
from django_jobgroups.execution.outcomes import SUCCEEDED, UNSTARTED
from django_jobgroups.models import JobGroup, KeyBucket, Worker
from django_jobgroups.worker.connections.pool import ConnectionPool
from django_jobgroups.worker.process.serving import QueryQueue
from django_jobgroups.worker.shared_state import SharedState
from django_jobgroups.worker.slots.base import Services
from django_jobgroups.worker.slots.threads import ThreadSlot
from django_jobgroups.worker.supervisor.recovery import Heartbeat
from tests.support.queue import finish
from tests.support.transactions import Session
from tests.testapp.jobs import Noop, Note
from tests.testapp.models import notes

NOOP = Noop._definition.options.name


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


def lane(group_id=0, queue="a", priority=0):
    return Lane(queue, priority, group_id, 0, "job")


def turns(fairness, count):
    for _ in range(count):
        fairness.served(first := next(fairness.upcoming()), is_empty=False)
        yield f"{first.queue}{first.group_id}"


class TestFairness:
    def test_ungrouped_jobs_and_each_queue_get_as_many_turns_as_all_of_a_queues_groups(self):
        fairness = Fairness()
        fairness.replace([lane(0), lane(1), lane(2), lane(3, "b")])
        assert " ".join(turns(fairness, 6)) == "a0 a1 b3 a0 a2 b3"

    def test_a_survey_keeps_places_and_puts_newcomers_last(self):
        fairness = Fairness()
        fairness.replace([lane(2), lane(3), lane(4)])
        assert list(turns(fairness, 1)) == ["a2"]
        fairness.replace([lane(1), lane(2), lane(4)])
        assert list(turns(fairness, 3)) == ["a4", "a2", "a1"]

    def test_a_lower_priority_waits_unless_the_higher_is_empty_or_skipped(self):
        fairness, low, high = Fairness(), lane(), lane(queue="b", priority=1)
        fairness.replace([low, high])
        assert list(fairness.upcoming()) == [high]
        assert list(fairness.upcoming(lambda lane: lane.queue != "b")) == [low]
        fairness.served(high, is_empty=True)
        assert list(islice(fairness.upcoming(), 2)) == [low]


class TestPrefetch:
    def claims(self, count):
        return [SimpleNamespace(name="job") for _ in range(count)]

    def test_a_new_or_slow_class_takes_a_whole_thread(self):
        prefetch = Prefetch(4)
        prefetch.add(self.claims(3))
        assert prefetch.room() == 1
        prefetch.learn([("job", 10)])
        assert prefetch.room() == pytest.approx(1, abs=0.02)
        prefetch.remove(self.claims(3))
        assert prefetch.room() == 4

    def test_quick_jobs_fill_two_batches_at_most(self):
        prefetch = Prefetch(4)
        prefetch.learn([("job", 1e-9)])
        prefetch.add(self.claims(2 * MAX_BATCH))
        assert prefetch.room() == pytest.approx(0)

    def test_a_class_that_turns_out_slow_is_new_again(self):
        prefetch = Prefetch(4)
        prefetch.learn([("job", 1e-6), ("other", 1e-6)])
        prefetch.add(self.claims(1))
        prefetch.distrust_claimed()
        assert prefetch.weight("job") == 1 > prefetch.weight("other")


@pytest.mark.django_db
class TestClaimer:
    @pytest.fixture
    def prefetch(self):
        return Prefetch(2)

    @pytest.fixture
    def claimer(self, prefetch, clock):
        return Claimer((), None, Capacity(prefetch), clock=clock)

    def test_it_looks_again_at_the_next_poll_or_when_told(self, claimer, clock):
        assert claimer.claim(10) == []
        Noop().enqueue()
        assert (claimer.claim(10), claimer.next_chance()) == ([], clock.now + 1)
        clock.now += 1
        assert len(claimer.claim(10)) == 1
        Noop().enqueue()
        claimer.surveyor.look_again()
        assert len(claimer.claim(10)) == 1

    def test_the_listener_may_bring_news_while_the_turns_change(self, claimer):
        for queue in "ab":
            enqueue_many([Noop()] * 3, queue=queue)
        assert claimer.claim(1)
        urgent, fairness = Noop().enqueue(priority=1), claimer.surveyor.fairness
        news = Lane.of_job(urgent)

        sys.setprofile(lambda *_: list(turns(fairness, 1)))  # A switch of threads at each call.
        try:
            claimer.surveyor.look_again(news)
        finally:
            sys.setprofile(None)

        assert [claim.id for claim in claimer.claim(1)] == [urgent.pk]

    def test_a_distant_worker_allows_for_the_claims_way_back(self, claimer, prefetch, clock):
        Noop().enqueue()
        prefetch.latency = 0.3
        assert claimer.claim(1)[0].notes.start_by == pytest.approx(
            clock.now + 0.3 + START_WITHIN_SECONDS
        )

    def test_many_groups_get_one_turn_a_lap_a_page_at_a_time(self, claimer, clock):
        claimer._fairness.page_size = 3
        groups = [JobGroup.objects.create() for _ in range(8)]
        for group in groups:
            group.enqueue_many([Noop()] * 2)
        served = []
        for _ in range(40):
            clock.now += 1
            served += [claim.group_id for claim in claimer.claim(1)]
            assert len(list(claimer._fairness.upcoming())) <= 3
        assert served == [group.pk for group in groups] * 2

    def test_a_worker_of_some_queues_gives_up_a_keys_slot_now_and_then(self, prefetch, clock):
        claimer = Claimer(["default"], None, Capacity(prefetch), clock=clock)
        enqueue_many([Noop()] * 9, limit=Limit("a", concurrency=1))
        claims, counts = claimer.claim(1), []
        for seconds in (0, 0.5, 0.5, GIVE_WAY_SECONDS, 0.5):
            clock.now += seconds
            finish(claims)
            claimer.free(["key:a"] if claims else [])
            counts.append(len(claims := claimer.claim(1)))
        assert counts == [1, 1, 0, 1, 1]

    def test_a_claim_says_by_when_it_must_start(self, claimer, clock):
        Noop().enqueue()
        assert claimer.claim(1)[0].notes.start_by == clock.now + START_WITHIN_SECONDS

    def test_claims_of_quick_jobs_grow_gradually(self, claimer, prefetch):
        enqueue_many([Noop()] * 200)
        assert len(claimer.claim(1000)) == 2
        prefetch.learn([(NOOP, 1e-6)])
        assert [len(claimer.claim(100)) for _ in range(3)] == [8, 32, 100]

    def test_a_group_that_was_blocked_since_the_survey_gives_nothing(self, claimer):
        JobGroup.objects.create().enqueue_many([Noop()] * 5)
        assert claimer.claim(1)
        JobGroup.objects.update(blocked=True)
        assert claimer.claim(1) == []

    def test_a_throttled_queue_is_left_alone_until_it_has_a_token(self, claimer, clock, settings):
        settings.JOBGROUPS = {"RATE_LIMITS": {"mail": "1/m"}, "POLL_INTERVAL": timedelta(hours=1)}
        enqueue_many([Noop()] * 3, queue="mail", priority=1)
        Noop().enqueue()
        assert [claimer.claim(2)[0].queue for _ in range(2)] == ["mail", "default"]
        assert claimer.next_chance() == pytest.approx(clock.now + 62, abs=1)
        KeyBucket.objects.all().delete()
        assert claimer.claim(2) == []
        clock.now += 63
        assert len(claimer.claim(2)) == 1


@pytest.mark.django_db
class TestHeartbeat:
    @pytest.fixture
    def heartbeat(self, clock):
        return Heartbeat(clock)

    @pytest.fixture
    def dead(self):
        worker_id = workers.register("other", 1, [], 1)[0]
        Worker.objects.update(expires_at=Now() - timedelta(seconds=1))
        return Worker.objects.filter(pk=worker_id)

    def beat_for(self, heartbeat, clock, seconds):
        for _ in range(seconds // 5):
            clock.now += 5
            assert heartbeat.is_due()
            heartbeat.beat([])
            assert not heartbeat.is_due()

    def test_it_reaps_only_after_a_whole_timeout_of_its_own_beats(self, heartbeat, clock, dead):
        self.beat_for(heartbeat, clock, 30)
        assert dead.exists()
        self.beat_for(heartbeat, clock, 5)
        assert not dead.exists()

    @pytest.mark.parametrize("is_noticed", [True, False])
    def test_an_outage_or_a_freeze_starts_that_wait_anew(self, heartbeat, clock, dead, is_noticed):
        self.beat_for(heartbeat, clock, 25)
        if is_noticed:
            heartbeat.mark_broken()
        else:
            clock.now += 16
        assert not heartbeat.is_steady()
        self.beat_for(heartbeat, clock, 30)
        assert dead.exists()

    def test_it_renews_its_own_and_names_those_that_were_reaped(self, heartbeat, dead):
        assert heartbeat.beat([dead.get().pk, -1]) == {-1}
        assert dead.filter(expires_at__gt=Now()).exists()


@pytest.mark.parametrize("change", ["block", "cancel", None])
def test_an_old_claim_starts_only_if_its_group_is_still_open(transactional_db, change):
    group = JobGroup.objects.create()
    group.enqueue(Note(label="started"))
    [claim] = Claimer((), None, Capacity(Prefetch(1))).claim(1)
    if change:
        getattr(group, change)()

    def run_late():
        requests = QueryQueue(nudge=lambda: dispatcher.run(requests.answer))
        pool = ConnectionPool(Mock(is_direct=lambda connection: False), threads=1)
        slot = ThreadSlot(
            0, Services(SharedState(1), pool, requests, sessions.current_role_and_path(), {})
        )
        claim.notes.start_by = 0
        return slot.run(claim, time.monotonic())

    with Session() as dispatcher, Session() as job_thread:
        outcome = job_thread.run(run_late)
    assert (outcome, notes()) == ((UNSTARTED, []) if change else (SUCCEEDED, ["started"]))
