"""The lanes that a worker has set aside, each in the line at a gate that has no room.

When the gate has room again, the first of its line are called. They keep their places until they
have given a job, so the room goes round. This is only a memory: surveys find every lane again.
"""

import heapq
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import islice

from django_jobgroups.claiming.lanes import Branch, Gate, Lane, TrackKey, Turn
from django_jobgroups.claiming.turns import Turns

# So many lanes are kept. Beyond that, those with the farthest wait are forgotten.
MAX_LANES = 12_000
CALLED_AT_LEAST = 8
NEVER = float("inf")


Part = tuple[int, bool]


def _part_of(lane: Lane) -> Part:
    return lane.priority, lane.key is None


class Line:
    """At each priority, keys take turns with each other, and together with the other lanes."""

    __slots__ = ("due_at", "parts", "recent_starts")

    def __init__(self) -> None:
        self.parts: dict[Part, Turns] = {}
        self.due_at = NEVER  # If it waits for a time, and not for a job's end.
        self.recent_starts = 0

    def __len__(self) -> int:
        return sum(map(len, self.parts.values()))

    def __iter__(self) -> Iterator[Lane]:
        return (lane for turns in self.parts.values() for lane in turns)

    def first(self, is_uncalled: Callable[[Lane], bool]) -> Iterator[Lane]:
        """A few lanes of each part, and more while the gate goes on giving."""
        count, self.recent_starts = max(CALLED_AT_LEAST, 2 * self.recent_starts), 0
        for turns in self.parts.values():
            leaders = list(islice(turns.upcoming(is_uncalled), count))
            for lane in leaders:
                yield from turns.oldest_of(lane.turn, count // len(leaders), is_uncalled)


class WaitingLines:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lines: dict[Gate, Line] = {}
        # Where each lane stands, and when it was last seen.
        self._places: dict[TrackKey, dict[tuple[Turn, Branch], tuple[Gate, float, Lane]]] = {}
        self._alarms: list[tuple[float, Gate]] = []  # A heap. Some are out of date.

    def __bool__(self) -> bool:
        return bool(self._lines)

    def gate_of(self, lane: Lane) -> Gate | None:
        place = self._places.get(lane.track, {}).get((lane.turn, lane.branch))
        return place[0] if place else None

    def length_at(self, gate: Gate) -> int:
        """How many turns wait there."""
        return len(self._lines.get(gate, ()))

    def outranks(self, lane: Lane) -> bool:
        """Whether lower priorities wait at the lane's gates, and beside them only lanes like it."""
        lines = (self._lines[gate] for gate in lane.gates() if gate in self._lines)
        parts = [(part[0], turns) for line in lines for part, turns in line.parts.items()]
        rivals = (turns for priority, turns in parts if priority >= lane.priority)
        return any(priority < lane.priority for priority, _ in parts) and all(
            rival.branch == lane.branch for turns in rivals for rival in islice(turns, 100)
        )

    def join(self, lane: Lane, gate: Gate) -> None:
        """Put the lane at the end of the line, unless its turn has a place there."""
        if self.gate_of(lane) not in (gate, None):
            self.leave(lane)
        if (line := self._lines.get(gate)) is None:
            line = self._lines[gate] = Line()
        if (turns := line.parts.get(part := _part_of(lane))) is None:
            turns = line.parts[part] = Turns()
        places = self._places.setdefault(lane.track, {})
        places[lane.turn, lane.branch] = gate, self._clock(), lane
        for dropped in turns.put(lane):
            del places[dropped.turn, dropped.branch]

    def leave(self, lane: Lane) -> None:
        """Take a lane out of its line. It may have left room unused, so the next are called."""
        if gate := self._forget(lane):
            self.set_alarm(gate, 0)

    def note_start(self, lane: Lane) -> bool:
        """Send a lane that has given jobs behind any others that wait, and say if there are any."""
        gate = max(lane.gates(), key=self.length_at)
        if (line := self._lines.get(gate)) is None:
            return False
        line.recent_starts += 1
        rivals = [turns for part, turns in line.parts.items() if part[0] == lane.priority]
        if all(len(turns) == turns.has_turn(lane.turn) for turns in rivals):
            self.leave(lane)
            return False
        self.join(lane, gate)
        line.parts[_part_of(lane)] = turns = line.parts.pop(_part_of(lane))
        turns.move_to_end(lane.turn)
        self.set_alarm(gate, 0)  # It may have room for more, until a check says no.
        return True

    def set_alarm(self, gate: Gate, seconds: float) -> None:
        if (line := self._lines.get(gate)) is not None:
            line.due_at = self._clock() + seconds
            if seconds < NEVER:
                heapq.heappush(self._alarms, (line.due_at, gate))

    def next_alarm(self) -> float:
        while self._alarms:
            at, gate = self._alarms[0]
            if gate in self._lines and self._lines[gate].due_at == at:
                return at
            heapq.heappop(self._alarms)
        return NEVER

    def due_gates(self) -> list[Gate]:
        due, now = [], self._clock()
        while self.next_alarm() <= now:
            due.append(gate := self._alarms[0][1])
            self._lines[gate].due_at = NEVER
        return due

    def call(self, gates: Iterable[Gate], is_uncalled: Callable[[Lane], bool]) -> list[Lane]:
        """The first lanes at the gates. The longest line leads, or others would jump it."""
        lines = sorted((self._lines[g] for g in gates if g in self._lines), key=len, reverse=True)
        return [lane for line in lines for lane in line.first(is_uncalled)]

    def forget_unseen(self, tracks: Callable[[TrackKey], bool], since: float) -> None:
        """Forget the lanes that a survey or a lap through their tracks has not found again."""
        for track in list(filter(tracks, self._places)):
            for _, seen_at, lane in list(self._places[track].values()):
                if seen_at < since:
                    self.leave(lane)
            if not self._places[track]:
                del self._places[track]

    def trim(self, held: Callable[[], Container[Gate]]) -> None:
        """Bound the memory. The lines at the gates that this worker's jobs hold matter most."""
        if sum(map(len, self._places.values())) > 1.2 * MAX_LANES:
            own = held()
            lines = sorted(
                self._lines.items(),
                key=lambda item: (item[0] not in own, item[1].due_at, len(item[1])),
            )
            for lane in [lane for _, line in lines for lane in line][MAX_LANES:]:
                self._forget(lane)
        if len(self._alarms) > 2 * len(self._lines) + 100:
            timed = ((line.due_at, gate) for gate, line in self._lines.items())
            self._alarms = sorted(alarm for alarm in timed if alarm[0] < NEVER)

    def _forget(self, lane: Lane) -> Gate | None:
        if not (place := self._places.get(lane.track, {}).pop((lane.turn, lane.branch), None)):
            return None
        parts, part = self._lines[gate := place[0]].parts, _part_of(lane)
        parts[part].remove(lane)
        if not parts[part]:
            del parts[part]
        if not parts:
            del self._lines[gate]
        return gate
