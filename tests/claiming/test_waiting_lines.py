"""How a worker treats very many lanes that wait, with no process and on a clock of our own."""

from datetime import timedelta

import pytest

from django_jobgroups import Limit, enqueue_many
from django_jobgroups.claiming import waiting_lines
from django_jobgroups.models import JobGroup, JobRecord
from tests.support.internals import Capacity, Claimer, Lane, Prefetch
from tests.support.queue import finish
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

    def claim(self):
        """All that it would claim with no news and no poll."""
        claims = []
        while (next_chance := self.claimer.next_chance()) < self.now + 1:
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
