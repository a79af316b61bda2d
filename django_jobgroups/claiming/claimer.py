"""Claiming the next batch: which lanes, and how much of each."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import islice
from operator import attrgetter
from typing import Protocol

from django import db

from django_jobgroups.claiming import statements
from django_jobgroups.claiming.handover import Handover
from django_jobgroups.claiming.lanes import UNGROUPED, Gate, Lane, Portion
from django_jobgroups.claiming.prefetch import MAX_BATCH, Capacity, Prefetch
from django_jobgroups.claiming.statements import ByName, Execute
from django_jobgroups.claiming.surveyor import Surveyor
from django_jobgroups.db import database, errors
from django_jobgroups.job.rows import Claim

LANES_AT_ONCE = 250

# A quick job may have slow ones behind it, so a lane's claims grow by this factor at most.
GROWTH = 4
# A claim locks all that it asks of a lane with gates, so it begins with few.
FIRST_AT_GATES = 8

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

    def frees_gates(self) -> bool: ...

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
        self._gatekeeper = self.surveyor.gatekeeper
        self._worker_id = worker_id
        self._capacity = capacity
        self._quarantined = quarantined
        self._clock = clock
        self._serves_all_queues = not queues
        self._handover = Handover()
        self._overtaken_in_survey = 0  # The last one after which overtaking found nothing.

    def free(self, gates: Collection[Gate]) -> bool:
        """Try these gates again, since a job at each has ended. Return whether any lane waited."""
        if not self._serves_all_queues:
            self._handover.note_freed(gates, self._clock())
        return self._gatekeeper.free(gates)

    def next_chance(self) -> float:
        """When claiming is next worth trying."""
        if self._upcoming(1) or self._overtaking():
            return 0
        return min([self.surveyor.next_refresh(), *self._handover.until.values()])

    def claim(self, at_most: int, completer: PendingOutcomes | None = None) -> list[Claim]:
        """Claim the next batch. Pending outcomes are written first, in the same round trip."""
        if self.surveyor.next_refresh() <= self._clock():
            # Otherwise the survey would learn nothing from them that this claim needs.
            if completer and (completer.frees_gates() or not self.surveyor.knows_of_jobs()):
                completer.flush()
            self.surveyor.refresh()
        execute = completer.execute_behind_batch if completer else database.execute_all
        self._handover.expire(now := self._clock())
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
        claims = statements.claim(
            portions, self._worker_id, quarantined=self._quarantined, execute=execute
        )
        if claims:
            self.surveyor.pacer.note_claim()
        return self._advance(portions, claims)

    def _may_go(self) -> Callable[[Lane], bool]:
        """Whether there is a slot for a lane's next job, and it is not another worker's turn."""
        with_room, for_job = self._capacity.with_room(), self._capacity.for_job
        handed_over = self._handover.until.keys()

        def may_go(lane: Lane) -> bool:
            has_room = for_job(lane.job_name) in with_room
            return has_room and (not handed_over or handed_over.isdisjoint(lane.gates()))

        return may_go

    def _upcoming(self, count: int) -> list[Lane]:
        return list(islice(self._fairness.upcoming(self._may_go()), count))

    def _plan(self, at_most: int) -> list[Portion]:
        """Share the room among the lanes whose turn it is."""
        if not (upcoming := self._upcoming(LANES_AT_ONCE)):
            return []
        for_job, may_go, first = self._capacity.for_job, self._may_go(), upcoming[0]
        prefetch = for_job(first.job_name)
        room = prefetch.room()
        sharers = [lane for lane in upcoming if for_job(lane.job_name) is prefetch]

        def is_alike(lane: Lane) -> bool:
            return lane.has_gates and for_job(lane.job_name) is prefetch and may_go(lane)

        portions: list[Portion] = []
        for position, lane in enumerate(sharers):
            weight = prefetch.weight(lane.job_name)
            if weight > room or not at_most:
                break
            size = max(1, int(min(room / weight, at_most) / (len(sharers) - position)))
            # Lanes with and without gates need different statements. The others' share stays free.
            own = [(lane, min(size, _growth_limit(lane, prefetch)))]
            if lane.has_gates and size >= 4:
                count = min(size // 2, LANES_AT_ONCE // len(sharers))
                branches = self._fairness.sharing_turn(lane, count, is_alike)
                share = size // len(branches)
                own = [(each, min(share, _growth_limit(each, prefetch))) for each in branches]
            portions += own if lane.has_gates == first.has_gates else []
            size = sum(share for _, share in own)
            room -= size * weight
            at_most -= size
        return portions

    def _advance(self, portions: list[Portion], claims: list[Claim]) -> list[Claim]:
        """Move each lane past what it gave, and return the claims in running order."""
        by_lane = defaultdict(list)
        for claim in claims:
            tree = claim.limit_key or claim.root_id or claim.group_id or UNGROUPED
            limited_group_id = claim.group_id if claim.group_has_limit else 0
            by_lane[claim.queue, tree, claim.further_limits, limited_group_id].append(claim)
        in_order = []
        for lane, size in portions:
            given = sorted(by_lane[lane.queue, lane.id, *lane.branch], key=attrgetter("id"))
            if given:
                lane.next_id, lane.last_size = given[-1].id + 1, len(given)
                lane.job_name = max({claim.name for claim in given}, key=self._capacity.share_of)
            if lane.has_gates:
                self._gatekeeper.served(lane, size, len(given))
            else:
                self._fairness.served(lane, is_empty=len(given) < size, gave_jobs=bool(given))
            in_order += given
        return in_order

    def _overtaking(self) -> tuple[Prefetch, list[Lane]] | None:
        """The kind of slot that is free, and the lanes whose heads wait for the other kind."""
        with_room = self._capacity.with_room()
        is_worth_it = self._overtaken_in_survey < self.surveyor.surveys
        if not (is_worth_it and self._capacity.async_names and len(with_room) == 1):
            return None
        waiting = self._fairness.upcoming(lambda lane: not lane.has_gates)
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
        claims = statements.claim(
            portions, self._worker_id, quarantined=self._quarantined, by_name=by_name
        )
        if claims:
            self._overtaken_in_survey = earlier
        return sorted(claims, key=attrgetter("id"))


def _growth_limit(lane: Lane, prefetch: Prefetch) -> int:
    first = FIRST_AT_GATES if lane.has_gates else 2 * prefetch.slots
    return max(first, GROWTH * lane.last_size)
