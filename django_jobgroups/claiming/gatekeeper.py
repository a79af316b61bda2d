"""Moving lanes between a worker's turns and its waiting lines, as their gates close and open."""

from collections.abc import Callable, Collection, Iterable, Sequence

from django_jobgroups.claiming.fairness import Fairness
from django_jobgroups.claiming.lanes import Gate, Lane
from django_jobgroups.claiming.reservations import Reservations
from django_jobgroups.claiming.waiting_lines import NEVER, WaitingLines
from django_jobgroups.db.local_settings import bounded
from django_jobgroups.groups.deadlocks import DeadlockBreaker
from django_jobgroups.job.eligibility import JobState
from django_jobgroups.job.rows import Claim
from django_jobgroups.limits import heads

# For a lane that could start a job and gave none: another worker or a lock was in the way.
FIRST_RETRY_SECONDS = 0.002
MAX_MISSES = 6


class Gatekeeper:
    def __init__(self, fairness: Fairness, quarantined: bool, clock: Callable[[], float]) -> None:
        self.lines = WaitingLines(clock)
        self.reservations = Reservations(clock, self.lines.outranks)
        self.deadlocks = DeadlockBreaker(clock)
        self.claimed: dict[int, Claim] = {}  # The process's jobs, which its dispatcher lists.
        self.is_all_open = False  # Whether no lane has lately been kept back.
        self._fairness = fairness
        self._quarantined = quarantined
        self._unchecked: list[Lane] = []

    def has_unchecked(self) -> bool:
        return bool(self._unchecked)

    def next_chance(self) -> float:
        return 0 if self._unchecked else min(self.lines.next_alarm(), self.deadlocks.next_look())

    def check_soon(self, lanes: Iterable[Lane]) -> None:
        self._unchecked += lanes

    def free(self, gates: Collection[Gate]) -> bool:
        """Try the first lanes at these gates again, and return whether there are any."""
        called = self.lines.call(gates, lambda lane: not self._fairness.has(lane))
        called += self.reservations.holders(gates)
        for lane in called:
            self._fairness.add(lane)
        return bool(called)

    def served(self, lane: Lane, asked: int, given: int) -> None:
        """Take in what a claim got from a lane with gates."""
        if given:
            self.reservations.note_start(lane)
        goes_last = bool(given and self.lines) and self.lines.note_start(lane)
        is_short = given < asked
        stays = self._fairness.served(lane, is_empty=is_short or goes_last, gave_jobs=given > 0)
        lane.misses = 0 if given else lane.misses + 1
        self.is_all_open &= given > 0
        if not given or (is_short and stays and not goes_last):
            self._unchecked.append(lane)  # The check will say why.

    def refresh(self) -> None:
        watched = self.reservations.lanes_to_check()
        waiting = self.sift(unchecked := [*self._unchecked, *watched])
        self._unchecked = []
        for lane in unchecked:
            self._fairness.remove(lane) if id(lane) in waiting else self._fairness.add(lane)
        self.reservations.update(watched)
        for lane in self.reservations.startable(watched):
            self._fairness.add(lane)
        self.free(self.lines.due_gates())

    def sift(self, lanes: Sequence[Lane]) -> set[int]:
        """Check the lanes, and return the ``id()`` of each that has to wait."""
        lanes = [lane for lane in lanes if lane.has_gates]
        found = heads.of_lanes(lanes, bounded(), quarantined=self._quarantined)
        waiting, startable = set(map(id, lanes)), []
        closed: dict[Gate, float] = {}
        for lane, head in zip(lanes, found, strict=True):
            self.reservations.note_check(lane, head)
            if head:
                lane.next_id, lane.job_name = head.id, head.name
            if head and head.may_start():
                startable.append(lane)
            elif head and (obstacle := self._obstacle(lane, head)):
                gate, seconds = obstacle
                lane.misses, closed[gate] = 0, min(seconds, closed.get(gate, NEVER))
                self.lines.join(lane, gate)
            else:
                self.lines.leave(lane)
        for gate, seconds in closed.items():
            self.lines.set_alarm(gate, seconds)
        waiting.difference_update(id(lane) for lane in startable if self._may_go(lane, closed))
        self.lines.trim(self._held_gates)
        return waiting

    def _obstacle(self, lane: Lane, head: heads.Head) -> tuple[Gate, float] | None:
        """Where the lane is to wait, and for how long. None if no job's end will let it go."""
        if head.holder_state in (JobState.READY, JobState.RUNNING):
            return lane.gates()[0], NEVER
        if head.holder_state:
            self.deadlocks.suspect(head.holder_group_id)
            return None
        closed = [(room.gate, wait) for room in head.rooms if (wait := room.seconds_to_wait())]
        own = self.lines.gate_of(lane)
        return max(closed, key=lambda at: (at[0] == own, self.lines.length_at(at[0]), at[1]))

    def _may_go(self, lane: Lane, closed: dict[Gate, float]) -> bool:
        """Whether a lane whose gates have room is to take its turn, and not to wait for a call."""
        gate = self.lines.gate_of(lane)
        if lane.misses > MAX_MISSES:
            self.lines.leave(lane)
        elif lane.misses:
            self.lines.join(lane, gate := gate or lane.gates()[0])
            self.lines.set_alarm(gate, FIRST_RETRY_SECONDS * 2 ** (lane.misses - 1))
        elif gate:
            self.lines.join(lane, gate)
            # Where a gate is closed to others, their numbers are lower, and no call would come.
            if gate in closed or self._fairness.has(lane):
                return True
            self.lines.set_alarm(gate, 0)
        else:
            return True
        return False

    def _held_gates(self) -> set[Gate]:
        return {gate for claim in self.claimed.values() for gate in Lane.of_job(claim).gates()}
