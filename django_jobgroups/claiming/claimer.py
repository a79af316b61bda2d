"""Claiming the next batch: which lanes, and how much of each."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice, takewhile
from operator import attrgetter
from typing import Protocol

from django import db

from django_jobgroups.claiming import statements
from django_jobgroups.claiming.lanes import UNGROUPED, Lane, Portion
from django_jobgroups.claiming.prefetch import MAX_BATCH, Capacity, Prefetch
from django_jobgroups.claiming.statements import ByName, Execute
from django_jobgroups.claiming.surveyor import Surveyor
from django_jobgroups.db import database, errors
from django_jobgroups.job.rows import Claim
from django_jobgroups.limits.waiting_keys import KeyHandover

LANES_AT_ONCE = 250

# A quick job may have slow ones behind it, so a lane's claims grow by this factor at most.
GROWTH = 4

# A job starts this soon after its claim, or is checked again. That bounds how long after a block
# or a cancel a member can still start.
START_WITHIN_SECONDS = 0.2

# When one kind of slot is full, jobs of the other kind are sought this far into so many lanes.
OVERTAKE_IDS = 10_000
OVERTAKE_LANES = 8


class PendingOutcomes(Protocol):
    """The outcomes that a worker has yet to write. They can share a claim's round trip."""

    @property
    def execute_behind_batch(self) -> Execute: ...

    def frees_keys(self) -> bool: ...

    def flush(self) -> None: ...


class Claimer:
    def __init__(
        self,
        queues: Sequence[str],
        worker_id: int | None,
        capacity: Capacity,
        quarantined: bool = False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.surveyor = Surveyor(queues, quarantined, clock)
        self._fairness = self.surveyor.fairness
        self._worker_id = worker_id
        self._capacity = capacity
        self._quarantined = quarantined
        self._clock = clock
        self._throttled_until: dict[str, tuple[float, str]] = {}  # With the rate that says so.
        self._serves_all_queues = not queues
        self._handover = KeyHandover()
        self._overtaken_in_survey = 0  # The last one after which overtaking found nothing.

    def free(self, keys: Collection[str]) -> None:
        """Try these keys again, since a job of each has ended."""
        self.surveyor.free(keys)
        if not self._serves_all_queues:
            self._handover.note_freed(keys, self._clock())

    def next_chance(self) -> float:
        """When claiming is next worth trying."""
        if self._upcoming(1) or self._overtaking():
            return 0
        throttles = (until for until, _ in self._throttled_until.values())
        return min([self.surveyor.next_refresh(), *throttles, *self._handover.until.values()])

    def claim(self, at_most: int, completer: PendingOutcomes | None = None) -> list[Claim]:
        """Claim the next batch. Pending outcomes are written first, in the same round trip."""
        if self.surveyor.next_refresh() <= self._clock():
            # Otherwise the survey would learn nothing from them that this claim needs.
            if completer and (completer.frees_keys() or not self.surveyor.knows_of_jobs()):
                completer.flush()
            self.surveyor.refresh()
        execute = completer.execute_behind_batch if completer else database.execute_all
        now, rates = self._clock(), self.surveyor.queue_rates
        self._throttled_until = {
            queue: (until, rate)
            for queue, (until, rate) in self._throttled_until.items()
            if until > now and rate == rates.get(queue)
        }
        self._handover.expire(now)
        at_most = min(at_most, MAX_BATCH)
        start_by = now + self._capacity.threads.latency + START_WITHIN_SECONDS
        claims = self._claim_past_refusals(at_most, execute)
        for claim in claims:
            claim.notes.claimed_at, claim.notes.start_by = now, start_by
            if claim.expires_at:
                claim.notes.start_by = min(start_by, now + claim.expires_at - claim.started_at)
        return claims

    def _claim_past_refusals(self, at_most: int, execute: Execute) -> list[Claim]:
        """A constraint or a trigger of the project's may keep one job's row from being claimed."""
        while portions := self._plan(at_most):
            try:
                return self._claim(portions, execute)
            except db.Error as error:
                if not errors.blames_the_data(error):
                    raise
                if (asked := sum(size for _, size in portions)) == 1:
                    self.surveyor.pass_over_next_job(portions[0][0], error)
                at_most = max(1, asked // 2)
        return self._overtake(at_most)

    def _claim(self, portions: list[Portion], execute: Execute) -> list[Claim]:
        lane, size = portions[0]
        rate = self.surveyor.queue_rates.get(lane.queue)
        claims, bucket = statements.claim(
            portions,
            self._worker_id,
            quarantined=self._quarantined,
            queue_rate=rate,
            execute=execute,
        )
        if rate and bucket:
            if wait := bucket.seconds_to_wait(spent=len(claims)):
                self._throttled_until[lane.queue] = self._clock() + wait, rate
            # The lane has not run dry if it gave all that the tokens covered.
            covered = min(size, math.floor(bucket.tokens))
            portions = [(lane, covered)] if covered > 0 or claims else []
        return self._advance(portions, claims)

    def _upcoming(self, count: int) -> list[Lane]:
        """The lanes whose turn it is, among those whose next job has room."""
        with_room, for_job = self._capacity.with_room(), self._capacity.for_job

        def may_go(lane: Lane) -> bool:
            waits = lane.queue in self._throttled_until or lane.key in self._handover.until
            return not waits and for_job(lane.job_name) in with_room

        return list(islice(self._fairness.upcoming(may_go), count))

    def _plan(self, at_most: int) -> list[Portion]:
        """Share the room among the lanes whose turn it is. A rate-limited one goes alone."""
        upcoming, limited = self._upcoming(LANES_AT_ONCE), self.surveyor.queue_rates
        if not upcoming:
            return []
        prefetch = self._capacity.for_job(upcoming[0].job_name)
        room = prefetch.room()
        if upcoming[0].queue in limited:
            size = int(room / prefetch.weight(upcoming[0].job_name))
            return [(upcoming[0], min(size, _growth_limit(upcoming[0], prefetch), at_most))]
        unlimited = takewhile(lambda lane: lane.queue not in limited, upcoming)
        alike = (lane for lane in unlimited if self._capacity.for_job(lane.job_name) is prefetch)
        sharers = _one_for_each_key(alike)
        portions: list[Portion] = []
        for position, lane in enumerate(sharers):
            weight = prefetch.weight(lane.job_name)
            if weight > room or not at_most:
                break
            size = max(1, int(min(room / weight, at_most) / (len(sharers) - position)))
            size = min(size, _growth_limit(lane, prefetch))
            portions.append((lane, size))
            room -= size * weight
            at_most -= size
        # Lanes with and without keys need different statements. The others' share is left free.
        return [each for each in portions if bool(each[0].key) == bool(upcoming[0].key)]

    def _advance(self, portions: list[Portion], claims: list[Claim]) -> list[Claim]:
        """Move each lane past what it gave, and return the claims in running order."""
        by_lane = defaultdict(list)
        for claim in claims:
            by_lane[
                claim.queue, claim.limit_key or claim.root_id or claim.group_id or UNGROUPED
            ].append(claim)
        in_order = []
        for lane, size in portions:
            given = sorted(by_lane[lane.queue, lane.id], key=attrgetter("id"))
            if given:
                lane.next_id, lane.last_size = given[-1].id + 1, len(given)
                lane.job_name = max({claim.name for claim in given}, key=self._capacity.share_of)
            self.surveyor.served(lane, size, len(given))
            in_order += given
        return in_order

    def _overtaking(self) -> tuple[Prefetch, list[Lane]] | None:
        """The kind of slot that is free, and the lanes whose heads wait for the other kind."""
        with_room, limited = self._capacity.with_room(), self.surveyor.queue_rates
        is_worth_it = self._overtaken_in_survey < self.surveyor.surveys
        if not (is_worth_it and self._capacity.async_names and len(with_room) == 1):
            return None
        waiting = self._fairness.upcoming(lambda lane: not lane.key and lane.queue not in limited)
        found = list(islice(waiting, OVERTAKE_LANES))
        return (with_room[0], found) if found else None

    def _overtake(self, at_most: int) -> list[Claim]:
        if not (overtaking := self._overtaking()):
            return []
        prefetch, waiting = overtaking
        room = min(int(prefetch.room()), at_most)
        portions = [(lane, max(1, room // len(waiting))) for lane in waiting[:room]]
        # An error must not bring the same claim back at once.
        earlier, self._overtaken_in_survey = self._overtaken_in_survey, self.surveyor.surveys
        by_name = ByName(self._capacity.async_names, prefetch is self._capacity.aio, OVERTAKE_IDS)
        claims, _ = statements.claim(
            portions, self._worker_id, quarantined=self._quarantined, by_name=by_name
        )
        if claims:
            self._overtaken_in_survey = earlier
        return sorted(claims, key=attrgetter("id"))


def _growth_limit(lane: Lane, prefetch: Prefetch) -> int:
    return max(2 * prefetch.slots, GROWTH * lane.last_size)


def _one_for_each_key(lanes: Iterable[Lane]) -> list[Lane]:
    """The lanes without a key's further ones, which one statement would not count together."""
    firsts: dict[str | int, Lane] = {}
    for lane in lanes:
        firsts.setdefault(lane.key or len(firsts), lane)
    return list(firsts.values())
