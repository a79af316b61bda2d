"""Random operations on keys, groups and controls, held against a simple model of the promises.

Each claim must give exactly the jobs that the model lets start, so one too many and one too few
both fail. In the end every obstacle is lifted, and all jobs must run.
"""

from dataclasses import dataclass
from datetime import timedelta
from random import Random

import pytest

from django_jobgroups import Limit, controls
from django_jobgroups.models import JobGroup, JobRecord, KeyBucket, Pause
from tests.support.internals import (
    SUCCEEDED,
    Retry,
    Snoozed,
    lanes,
    ledger,
    pauses,
    settle,
    statements,
    waiting,
)
from tests.support.queue import FAILED, OOPS, RELEASED, finish, state
from tests.testapp.jobs import Noop, Note

DAY = timedelta(1)
RATE = "1/d"  # One start, until the model lets time pass.
QUEUES = ["default", "other"]
JOBS = [Noop(), Note(label="")]
KEYS = ["line", "tenant", "api"]
# The model has no rule for a key that mixes ordered jobs with others; test_keys.py has a case.
LIMITS = [
    None,
    *[Limit("line", ordered=True)] * 3,
    *[Limit("tenant", concurrency=number) for number in (None, 1, 2, 2)],
    Limit("api", rate=RATE),
    Limit("api", rate=RATE, concurrency=1),
]
TARGETS = [
    *(("queue", queue) for queue in QUEUES),
    *(("key", key) for key in KEYS),
    *(("job", job._definition.options.name) for job in JOBS),
]


@dataclass(eq=False)
class Group:
    real: JobGroup
    is_blocked: bool = False


@dataclass(eq=False)
class Entry:
    id: int
    name: str
    queue: str
    priority: int
    limit: Limit | None
    group: Group | None
    state: str = "waiting"

    @property
    def key(self):
        return self.limit and self.limit.key

    @property
    def lane(self):
        group_id = self.group.real.pk if self.group else 0
        return self.queue, self.priority, self.key or group_id


class Model:
    def __init__(self, dice):
        self.dice = dice
        self.groups = [self._new_group(limit) for limit in (None, 1, 2)]
        self.cancelled = []
        self.jobs = []  # Oldest first.
        self.claims = {}
        self.overrides = {}
        self.paused, self.snoozing, self.spent = set(), set(), set()

    def _new_group(self, max_concurrency):
        real = JobGroup.objects.create(max_concurrency=max_concurrency, failure_policy="continue")
        return Group(real)

    def _having(self, **values):
        return [job for job in self.jobs if all(getattr(job, k) == v for k, v in values.items())]

    def _is_in_order(self, job):
        return not (job.limit and job.limit.ordered) or job is self._having(key=job.key)[0]

    def _released(self):
        """Which members get a group's slots is its own choice, which check() judges."""
        return set(JobRecord.objects.filter(state="ready").values_list("pk", flat=True))

    def _is_candidate(self, job, released):
        covering = {("queue", job.queue), ("key", job.key), ("job", job.name)}
        if job.state != "waiting" or covering & self.paused or job.key in self.snoozing:
            return False
        if not (group := job.group):
            return True
        return not group.is_blocked and (not group.real.max_concurrency or job.id in released)

    def _start(self, job):
        """Return whether its key lets it."""
        if limit := job.limit:
            override = self.overrides.get(job.key, {})
            slots = 1 if limit.ordered else override.get("concurrency", limit.concurrency)
            has_rate = override.get("rate", limit.rate)
            is_full = slots and len(self._having(key=job.key, state="running")) >= slots
            if is_full or not self._is_in_order(job) or (has_rate and job.key in self.spent):
                return False
            if has_rate:
                self.spent.add(job.key)
        job.state = "running"
        return True

    def enqueue(self):
        choose = self.dice.choice
        group, limit = choose([None, *self.groups]), choose(LIMITS)
        for _ in range(self.dice.randint(1, 3)):
            job = choose(JOBS)
            options = {"queue": choose(QUEUES), "priority": choose([0, 0, 1]), "limit": limit}
            record = group.real.enqueue(job, **options) if group else job.enqueue(**options)
            self.jobs.append(Entry(record.pk, record.name, group=group, **options))

    def claim(self):
        """Go through the model's lanes, so that one that the survey misses is noticed."""
        found = lanes.survey(None, quarantined=False)
        surveyed = {(lane.queue, lane.priority, lane.id): lane for lane in found}
        released = self._released()
        places = list(dict.fromkeys(job.lane for job in self.jobs))
        for place in self.dice.sample(places, len(places)):
            size, expected = self.dice.randint(1, 3), []
            candidates = [j for j in self._having(lane=place) if self._is_candidate(j, released)]
            for job in candidates[:size]:
                if not self._start(job):
                    break
                expected.append(job.id)
            portions = [(surveyed[place], size)] if place in surveyed else []
            claims = statements.claim(portions, None, quarantined=False).claims
            assert sorted(claim.id for claim in claims) == expected, place
            self.claims |= {claim.id: claim for claim in claims}

    def park(self):
        if found := lanes.survey(None, quarantined=False):
            pauses.park(found, quarantined=False)

    def _leave(self, outcome, target):
        if not (running := self._having(state="running")):
            return None
        job = self.dice.choice(running)
        assert finish([self.claims.pop(job.id)], outcome) == 1
        job.state = target
        return job

    def succeed(self):
        self._leave(SUCCEEDED, "gone")

    def fail(self):
        self._leave(FAILED, "failed")

    def retry_later(self):
        self._leave(Retry(OOPS, DAY), "later")

    def hand_back(self):
        self._leave(RELEASED, "waiting")

    def snooze(self):
        self._leave(Snoozed(DAY), "later")

    def snooze_whole_key(self):
        if (job := self._leave(Snoozed(DAY, whole_key=True), "later")) and job.key:
            self.snoozing.add(job.key)

    def let_time_pass(self):
        for table in (Pause, KeyBucket):
            table.objects.exclude(until=None).update(until="2000-01-01T00:00Z")
        KeyBucket.objects.update(spent_at="2000-01-01T00:00Z")
        JobRecord.objects.filter(state="scheduled").run_now()
        self.snoozing, self.spent = set(), set()
        for job in self._having(state="later"):
            job.state = "waiting"

    def retry_failed(self):
        for job in self._having(state="failed"):
            if job.group not in self.cancelled:
                JobRecord.objects.get(pk=job.id).retry()
                job.state = "waiting"

    def delete_failed(self):
        JobRecord.objects.filter(state="failed").delete()
        for job in self._having(state="failed"):
            job.state = "gone"

    def block(self):
        group = self.dice.choice(self.groups)
        group.real.block()
        group.is_blocked = True

    def unblock(self):
        for group in self.groups:
            group.real.unblock()
            group.is_blocked = False

    def cancel(self):
        group = self.groups.pop(self.dice.randrange(len(self.groups)))
        group.real.cancel()
        self.cancelled.append(group)
        self.groups.append(self._new_group(group.real.max_concurrency))

    def pause(self):
        scope, target = self.dice.choice(TARGETS)
        controls.pause(**{scope: target})
        self.paused.add((scope, target))

    def resume(self):
        for scope, target in self.dice.sample(TARGETS, 4):
            ends_snooze = scope == "key" and target in self.snoozing
            was_paused = ends_snooze or (scope, target) in self.paused
            assert controls.resume(**{scope: target}) == was_paused
            self.paused.discard((scope, target))
            self.snoozing.discard(target)

    def set_limit(self):
        key = self.dice.choice(KEYS)
        numbers = self.dice.choice([{"concurrency": 1}, {"concurrency": 3}, {"rate": RATE}])
        controls.set_limit(key=key, **numbers)
        self.overrides[key] = numbers

    def clear_limit(self):
        key = self.dice.choice(KEYS)
        assert controls.clear_limit(key=key) == bool(self.overrides.pop(key, None))

    def check(self):
        waiting.catch_up()
        while settle(ledger.unsettled()).unfinished:
            pass
        # One group's discards may end the wait of another's members, which a poll would find.
        while settle(ledger.unsettled()).unfinished:
            pass
        for job in self.jobs:
            if job.group in self.cancelled and job.state in ("waiting", "later"):
                job.state = "gone"
        self.jobs = [job for job in self.jobs if job.state != "gone"]

        rows = dict(JobRecord.objects.values_list("pk", "state"))
        names = {"ready": "waiting", "held": "waiting", "scheduled": "later"}
        assert {pk: names.get(s, s) for pk, s in rows.items()} == {j.id: j.state for j in self.jobs}
        for group in self.groups:
            if (slots := group.real.max_concurrency) and not group.is_blocked:
                members = self._having(group=group)
                placed = [job for job in members if rows[job.id] in ("ready", "running")]
                able = [j for j in members if j.state in ("waiting", "running")]
                assert len(placed) == min(slots, sum(map(self._is_in_order, able)))
                assert all(map(self._is_in_order, placed))

    def take(self, *operations):
        for operation in operations:
            getattr(self, operation)()
            self.check()

    def wind_down(self):
        while self.paused:
            self.take("resume")
        self.take("unblock", "retry_failed", "delete_failed")
        for group in self.groups:
            group.real.mark_queueing_complete()
        while self.jobs:
            self.take("let_time_pass", "claim")
            assert self.claims, f"These never start: {self.jobs}"
            self.take(*["succeed"] * len(self.claims))
        self.check()
        assert {state(group.real) for group in self.groups} == {"completed"}
        assert all(state(group.real) == "cancelled" for group in self.cancelled)


OPERATIONS = [
    *["claim", "succeed"] * 6,
    *["enqueue"] * 5,
    *["pause", "resume", "let_time_pass", "unblock", "park"] * 2,
    *["fail", "retry_later", "hand_back", "snooze", "snooze_whole_key"],
    *["retry_failed", "delete_failed", "block", "cancel", "set_limit", "clear_limit"],
]


@pytest.mark.slow
@pytest.mark.django_db
@pytest.mark.parametrize("seed", range(8))
def test_keys_and_controls_behave_like_the_model(seed):
    model = Model(Random(seed))
    model.take(*["enqueue"] * 4, *model.dice.choices(OPERATIONS, k=120))
    model.wind_down()
