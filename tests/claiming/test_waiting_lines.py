"""How a worker treats very many lanes that wait, with no process and on a clock of our own."""

from collections import Counter
from datetime import timedelta
from itertools import count, groupby
from operator import itemgetter
from random import Random

import pytest
from django.db.models import F
from django.db.models.functions import Now

from django_jobgroups import Limit, enqueue_many
from django_jobgroups.claiming import surveys, waiting_lines
from django_jobgroups.job import waiting
from django_jobgroups.models import JobGroup, JobRecord, KeyBucket
from tests.support.internals import Capacity, Claimer, Lane, Prefetch
from tests.support.queue import filled, finish
from tests.testapp.jobs import Noop, Note

pytestmark = pytest.mark.django_db

PAGE = 20


class Keyed(Note):
    further: str = ""

    def limited_by(self):
        further = [Limit(self.further, concurrency=1)] if self.further else []
        return [Limit(self.label, ordered=not further), *further]


class Worker:
    now = 0.0

    def __init__(self):
        self.claimer = Claimer((), None, Capacity(Prefetch(4)), clock=lambda: self.now)
        self.claimer.surveyor.fairness.page_size = PAGE
        self.keeper = self.claimer.surveyor.gatekeeper

    def claim(self, within=1):
        """All that it would claim with no news and no poll."""
        claims = []
        while (next_chance := self.claimer.next_chance()) < self.now + within:
            self.now = max(self.now + 0.001, next_chance)
            claims += self.claimer.claim(4)
            self.keeper.claimed |= {claim.id: claim for claim in claims}
        return claims

    def finish(self, claims):
        finish(claims)
        for claim in claims:
            self.claimer.free(Lane.of_job(self.keeper.claimed.pop(claim.id)).gates())

    def run(self):
        keys = []
        while claims := self.claim():
            keys += [claim.limit_key for claim in claims]
            self.finish(claims)
        return keys


@pytest.fixture
def worker(settings):
    settings.JOBGROUPS = {"POLL_INTERVAL": timedelta(hours=1)}
    return Worker()


@pytest.mark.parametrize("holder", ["scheduled", "running"])
def test_a_healthy_key_needs_no_survey_however_many_others_wait(worker, monkeypatch, holder):
    monkeypatch.setattr(waiting_lines, "MAX_LANES", 10)
    crowd = [Keyed(label=f"crowd {number}") for number in range(5 * PAGE)]
    enqueue_many(crowd, run_after=timedelta(hours=1))
    JobRecord.objects.update(state=holder)
    enqueue_many([*crowd, *[Keyed(label="a")] * 5, *[Keyed(label="z")] * 5])
    assert sorted(worker.run()) == [*"aaaaazzzzz"]
    assert worker.claimer.surveyor.surveys == 1
    assert sum(worker.keeper.lines.length_at(f"key:{job.label}") for job in crowd) <= 12


def test_a_shared_limits_places_go_round_the_keys(worker):
    tenants = [f"tenant {number}" for number in range(3 * PAGE)]
    enqueue_many(Keyed(label=name, further="crm") for name in tenants for _ in range(3))
    keys = worker.run()
    assert len(keys) == 3 * len(tenants)
    assert all(len(set(keys[start : start + 55])) == 55 for start in range(1, len(keys) - 60))


@pytest.mark.parametrize("chance_of_a_token", [0.3, 1])
def test_groups_take_turns_at_a_rate_whenever_its_tokens_come(settings, chance_of_a_token):
    """A token that comes between a group's miss and its check gives the other one extra turn."""
    settings.JOBGROUPS = {"RATE_LIMITS": {"default": "1/h"}}
    for _ in range(2):
        filled(*[Noop()] * 30)
    worker, random, starts = Worker(), Random(1), []
    while len(starts) < 30:
        worker.now = max(worker.now + 0.001, worker.claimer.next_chance())
        if random.random() < chance_of_a_token:
            KeyBucket.objects.update(spent_at=F("spent_at") - timedelta(hours=2))
        starts += [claim.group_id for claim in worker.claimer.claim(4)]
    assert max(len(list(run)) for _, run in groupby(starts)) <= 2
    assert min(Counter(starts).values()) >= 13


def test_a_key_takes_one_turn_however_many_further_keys_and_groups_its_jobs_have(worker):
    crm = Limit("crm", concurrency=1)
    for number in range(3 * PAGE):
        group = JobGroup.objects.create(max_concurrency=1)
        group.enqueue(Noop(), limit=[Limit("large"), Limit(f"contact {number}"), crm])
    enqueue_many([Noop()] * 5, limit=[Limit("small"), crm])
    keys = worker.run()
    assert (len(keys), keys[:11].count("small")) == (3 * PAGE + 5, 5)


def test_a_lane_that_others_have_emptied_keeps_no_burst_waiting(worker):
    enqueue_many([Noop()] * 2, limit=Limit("a", rate="1/h"))
    worker.run()
    assert not worker.claimer.surveyor.is_exhausted()
    JobRecord.objects.all().delete()
    worker.claimer.surveyor.look_again()
    worker.claim()
    assert worker.claimer.surveyor.is_exhausted()


def test_members_with_no_key_get_every_other_place_under_max_concurrency(worker):
    group = JobGroup.objects.create(max_concurrency=1)
    group.enqueue_many([Noop()] * 15)
    group.enqueue_many(Keyed(label=f"key {number}") for number in range(15))
    assert worker.run()[:20].count(None) in {9, 10, 11}


def starts_within(seconds, workers, duration_of):
    """Count the starts of each first key. Jobs end one at a time, and all workers hear of it."""
    running, starts, now, draw = [], Counter(), 0, Random(1)
    while now < seconds:
        for each in draw.sample(workers, len(workers)):
            each.now = max(each.now, now)
            for claim in each.claim(within=0.005):
                running.append((now + duration_of(claim) * draw.uniform(0.9, 1.1), each, claim))
                starts[claim.limit_key, len(Lane.of_job(claim).gates())] += 1
        running.sort(key=itemgetter(0))
        now = min(running[0][0], *(each.claimer.next_chance() for each in workers))
        if now == running[0][0]:
            _, owner, claim = running.pop(0)
            owner.finish([claim])
            for each in workers:
                each.claimer.free(Lane.of_job(claim).gates())
    return starts


@pytest.mark.parametrize("others", [0, 1])
def test_a_job_gets_through_two_busy_limits_that_never_have_room_together(worker, others):
    crm, mail = Limit("crm", concurrency=1), Limit("mail", concurrency=1)
    for key, further in {"a": [crm], "b": [mail], "both": [crm, mail]}.items():
        enqueue_many([Noop()] * 60, limit=[Limit(key), *further])
    workers = [worker, *(Worker() for _ in range(others))]
    seconds = {"a": 1.1, "b": 0.7, "both": 0.3}
    starts = starts_within(40, workers, lambda claim: seconds[claim.limit_key])
    assert starts["both", 3] >= 3
    assert starts["a", 2] >= 22


def test_a_job_that_waits_long_for_its_tenants_place_keeps_no_shared_limit_idle(worker):
    crm, own = Limit("crm", concurrency=1), Limit("slow", concurrency=1)
    enqueue_many([Noop()] * 200, limit=[Limit("quick"), crm])
    enqueue_many([Noop()] * 9, limit=[own, crm])
    enqueue_many([Noop()] * 9, limit=own)
    starts = starts_within(30, [worker], lambda claim: 0.2 if claim.further_limits else 4)
    assert starts["slow", 2] >= 2
    assert starts["quick", 2] >= 135


def test_a_retry_need_not_wait_for_a_lap(worker):
    crowd = [Keyed(label=f"crowd {number:03}") for number in range(20 * PAGE)]
    enqueue_many(crowd, run_after=timedelta(hours=1))
    retry = Keyed(label="z").enqueue(run_after=timedelta(hours=1))
    enqueue_many(crowd)
    assert worker.claimer.claim(4) == []
    JobRecord.objects.filter(pk=retry.pk).update(run_after=Now())
    promoted = surveys.of_due_jobs()
    waiting.catch_up()
    worker.claimer.surveyor.come_back_to(promoted)
    assert [claim.id for claim in worker.claimer.claim(4)] == [retry.pk]


def test_a_higher_priority_gets_two_busy_limits_before_the_lower_ones(worker):
    crm, mail = Limit("crm", concurrency=1), Limit("mail", concurrency=1)
    for key, further in {"a": [crm], "b": [mail]}.items():
        enqueue_many([Noop()] * 60, limit=[Limit(key), *further])
    Noop().enqueue(priority=-5, limit=[Limit("lowest"), crm, mail])
    seconds = {"a": 0.23, "b": 0.37, "lowest": 0.1, "urgent": 0.1}

    def duration_of(claim):
        if claim.limit_key == "b" and next(starts_of_b) == 8:
            enqueue_many([Noop()] * 20, priority=9, limit=[Limit("urgent"), crm, mail])
            worker.claimer.surveyor.look_again()
        return seconds[claim.limit_key]

    starts_of_b = count()
    assert starts_within(10, [worker], duration_of)["urgent", 3] == 20


def test_a_job_that_a_higher_priority_keeps_out_leaves_its_other_limit_free(worker):
    crm, mail = Limit("crm", concurrency=1), Limit("mail", concurrency=1)
    enqueue_many([Noop()] * 200, priority=9, limit=[Limit("urgent"), crm])
    enqueue_many([Noop()] * 200, limit=[Limit("b"), mail])
    Noop().enqueue(limit=[Limit("both"), crm, mail])
    assert starts_within(20, [worker], lambda claim: 0.2)["b", 2] >= 85
