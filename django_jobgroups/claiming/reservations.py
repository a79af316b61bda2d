"""Getting a job through several busy gates, which would never have room at the same moment.

A job that others have passed at two gates reserves a place at the slowest. Once that is free, it
reserves at the faster ones too. So a place stands idle for about as long as one start takes there.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from itertools import islice

from django_jobgroups.claiming.lanes import Branch, Gate, Lane, Turn
from django_jobgroups.claiming.waiting_lines import MAX_LANES, NEVER
from django_jobgroups.limits import reserving
from django_jobgroups.limits.heads import Head

# A job has waited this long before it reserves. Reservations are renewed as often.
PATIENCE_SECONDS = 1.0
SHORTEST_LOOK_SECONDS = 0.03
MAX_WATCHED = 16

LaneKey = tuple[Turn, Branch]


@dataclass(slots=True)
class Wait:
    """What a lane's next job has met with."""

    lane: Lane
    head: Head
    since: float
    closed_once: set[Gate] = field(default_factory=set)
    # For each gate at which it was passed, the longest time between two starts there.
    paces: dict[Gate, float] = field(default_factory=dict)
    wanted: dict[Gate, float] = field(default_factory=dict)  # Since when.
    look_at: float = 0

    def reconsider(self, quiet_for: dict[Gate, float | None], now: float) -> bool:
        """Choose the gates to reserve. Return False if it only waits, and is not being passed."""
        expected = {}
        for room in self.head.rooms:
            gate, quiet, seconds = room.gate, quiet_for.get(room.gate), room.seconds_to_wait()
            is_passed = gate in self.paces or (quiet is not None and quiet < now - self.since)
            if is_passed and gate in self.closed_once:
                pace = (quiet or 0) if room.is_full else 1 / room.per_second if room.rate else 0
                self.paces[gate] = max(self.paces.get(gate, 0), pace)
            if seconds:
                # Higher priorities can take even a reserved place, for any length of time.
                in_vain = now - self.wanted.get(gate, now)
                usual = self.paces.get(gate, NEVER) if room.is_full else seconds
                expected[gate] = max(usual, in_vain)
        if not expected:  # It can start, so it renews nothing.
            self.look_at = now + PATIENCE_SECONDS
            return True
        longest = max(expected.values())
        self.look_at = now + min(max(longest / 10, SHORTEST_LOOK_SECONDS), PATIENCE_SECONDS)
        far_off = {room.gate for room in self.head.rooms if is_far_off(room.seconds_to_wait())}
        self.wanted = {
            gate: self.wanted.get(gate, now) if gate in expected else now
            for gate, pace in self.paces.items()
            if 2 * max(pace, expected.get(gate, 0)) >= longest and gate not in far_off
        }
        return len(self.paces) > 1 and expected.keys() <= self.paces.keys()


def is_far_off(seconds_to_token: float) -> bool:
    return reserving.LEASE_SECONDS < seconds_to_token < NEVER


class Reservations:
    def __init__(self, clock: Callable[[], float], outranks: Callable[[Lane], bool]) -> None:
        self._clock = clock
        self._outranks = outranks
        self._waits: dict[LaneKey, Wait] = {}
        self._suspects: dict[LaneKey, Wait] = {}  # Those that have found two gates closed.
        self._watched: dict[LaneKey, Wait] = {}
        self._next_choice_at = 0.0
        self._stored: dict[Gate, int] = {}
        self._renew_at = 0.0

    def note_check(self, lane: Lane, head: Head | None) -> None:
        key = lane.turn, lane.branch
        if not head or len(head.rooms) < 2 or head.holder_state:
            self.forget(lane)
            return
        if (wait := self._waits.get(key)) and head.id != wait.head.id:
            self.forget(lane)
            wait = self._successor_of(wait)
        if closed := {room.gate for room in head.rooms if room.seconds_to_wait()}:
            if len(self._waits) > MAX_LANES:
                self.forget(next(iter(self._waits.values())).lane)
            wait = self._waits[key] = wait or Wait(lane, head, self._clock())
        if wait:
            wait.lane, wait.head = lane, head
            wait.closed_once |= closed
            if len(wait.closed_once) > 1:
                self._suspects.setdefault(key, wait)

    def note_start(self, lane: Lane) -> None:
        if wait := self._watched.get((lane.turn, lane.branch)):
            wait.look_at = 0  # The check will find its next job.
        else:
            self.forget(lane)

    def forget(self, lane: Lane) -> None:
        if self._waits:
            for known in (self._waits, self._suspects, self._watched):
                known.pop((lane.turn, lane.branch), None)

    def holders(self, gates: Collection[Gate]) -> list[Lane]:
        return [wait.lane for wait in self._watched.values() if wait.wanted.keys() & gates]

    def startable(self, checked: list[Lane]) -> list[Lane]:
        """Those that need not wait for their turns in a line."""
        waits = filter(None, (self._watched.get((lane.turn, lane.branch)) for lane in checked))
        return [wait.lane for wait in waits if wait.wanted and wait.head.may_start()]

    def next_look(self) -> float:
        times = [wait.look_at for wait in self._watched.values()]
        if self._stored and not self._watched:
            times.append(0)
        return min(times, default=NEVER)

    def lanes_to_check(self) -> list[Lane]:
        """Those whose heads ``update()`` needs anew."""
        return [wait.lane for wait in self._watched.values() if wait.look_at <= self._clock()]

    def update(self, checked: list[Lane]) -> None:
        keys = {(lane.turn, lane.branch) for lane in checked} & self._watched.keys()
        gates = {gate for key in keys for gate in self._watched[key].closed_once}
        quiet_for, now = reserving.seconds_since_last_start(gates) if keys else {}, self._clock()
        for key in keys:
            if not self._watched[key].reconsider(quiet_for, now):
                self._suspects[key] = self._suspects.pop(key)  # Others have their turn first.
                self._watched.pop(key).wanted = {}
        if self._suspects and now >= self._next_choice_at:
            self._next_choice_at = now + PATIENCE_SECONDS
            self._watch_more(now)
        by_rank = sorted(self._watched.values(), key=lambda w: (w.lane.priority, -w.head.id))
        wanted = {gate: wait.head.id for wait in by_rank for gate in wait.wanted}
        needs_renewal = now >= self._renew_at and any(
            wait.wanted and not wait.head.may_start() for wait in by_rank
        )
        if wanted != self._stored or needs_renewal:
            reserving.store(wanted, set(self._stored.values()))
            self._stored, self._renew_at = wanted, now + PATIENCE_SECONDS

    def _successor_of(self, wait: Wait) -> Wait | None:
        """Where only lower priorities would pass it, a lane's next job need not be passed first."""
        if len(wait.paces) < 2 or not self._outranks(wait.lane):
            return None
        self._next_choice_at = 0
        successor = self._waits[wait.lane.turn, wait.lane.branch] = replace(wait, wanted={})
        return successor

    def _watch_more(self, now: float) -> None:
        """The longest waits come first, and one is enough for each priority and set of gates."""
        covered = {(w.lane.priority, frozenset(w.closed_once)) for w in self._watched.values()}
        for key, wait in islice(self._suspects.items(), 100 * MAX_WATCHED):
            is_new = (kind := (wait.lane.priority, frozenset(wait.closed_once))) not in covered
            if is_new and len(self._watched) < MAX_WATCHED and now - wait.since >= PATIENCE_SECONDS:
                covered.add(kind)
                self._watched[key], wait.look_at = wait, 0
