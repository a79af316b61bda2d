"""Getting a job through several busy gates, which would never have room at the same moment.

A lane that has come to the front at each of them reserves the slower ones while it waits for the
fastest. That costs them about one start. Other workers may still take the room, so each further try
lasts longer, until their reservations overlap.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from django_jobgroups.claiming.lanes import Branch, Gate, Lane, Turn
from django_jobgroups.claiming.waiting_lines import MAX_LANES, NEVER

LONGEST_SECONDS = 60


@dataclass(slots=True)
class Wait:
    """How a lane's next job has fared in the lines."""

    lane: Lane
    job_id: int
    gate: Gate
    since: float
    place: int
    moves: int = 0
    seconds_per_start: dict[Gate, float] = field(default_factory=dict)
    reserves_until: float = 0


class Reservations:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._waits: dict[tuple[Turn, Branch], Wait] = {}
        self._reserved: dict[Gate, Wait] = {}

    def __bool__(self) -> bool:
        return bool(self._reserved)

    def note_wait(self, lane: Lane, gate: Gate, seconds: float, place: int) -> None:
        """Take in that a lane stands in a gate's line, which opens in so many seconds or NEVER."""
        now, wait = self._clock(), self._waits.get((lane.turn, lane.branch))
        if not wait or wait.job_id != lane.next_id:
            self.forget(lane)
            if len(self._waits) > MAX_LANES:
                del self._waits[next(iter(self._waits))]
            self._waits[lane.turn, lane.branch] = Wait(lane, lane.next_id, gate, now, place)
        elif gate != wait.gate:
            paces = wait.seconds_per_start
            paces[wait.gate] = max(paces.get(wait.gate, 0), (now - wait.since) / wait.place)
            wait.lane, wait.moves = lane, wait.moves + 1
            if gate in paces:  # It has had room there before, and another job took that.
                self._reserve(wait, gate, paces[gate] if seconds == NEVER else seconds)
            wait.gate, wait.since, wait.place = gate, now, place

    def forget(self, lane: Lane) -> None:
        """Its next job has started, or is gone."""
        if self._waits and (wait := self._waits.pop((lane.turn, lane.branch), None)):
            wait.reserves_until = 0

    def allows(self, lane: Lane) -> bool:
        return all(
            holder.priority < lane.priority
            or (holder.turn, holder.branch) == (lane.turn, lane.branch)
            for holder in self.holders(lane.gates())
        )

    def holders(self, gates: Iterable[Gate]) -> list[Lane]:
        waits = filter(None, map(self._reserved.get, gates))
        return [wait.lane for wait in waits if wait.reserves_until]

    def next_expiry(self) -> float:
        return min((wait.reserves_until for wait in self._reserved.values()), default=NEVER)

    def expire(self) -> None:
        now = self._clock()
        self._reserved = {g: w for g, w in self._reserved.items() if w.reserves_until > now}

    def _reserve(self, wait: Wait, closed: Gate, expected_seconds: float) -> None:
        # A member that waits for a key keeps no other member from starting.
        slower = [
            gate
            for gate, pace in wait.seconds_per_start.items()
            if pace >= expected_seconds and not gate.startswith("group:")
        ]
        if wait.gate in slower and expected_seconds < LONGEST_SECONDS and self.allows(wait.lane):
            pace = max(expected_seconds, wait.seconds_per_start[closed])
            wait.reserves_until = self._clock() + min(wait.moves * pace, LONGEST_SECONDS)
            self._reserved |= dict.fromkeys([closed, *slower], wait)
