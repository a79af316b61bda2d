"""Lanes in the order of their turns."""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Iterator
from operator import attrgetter

from django_jobgroups.claiming.lanes import Branch, Lane, Turn

# Of a turn with more lanes, those with the oldest jobs are kept. A later lap finds the others.
MAX_BRANCHES = 1000

by_age = attrgetter("next_id")


class Turns:
    """The lanes of one key or one tree take a single turn. Newcomers join last."""

    __slots__ = ("_lanes",)

    def __init__(self) -> None:
        self._lanes: OrderedDict[Turn, dict[Branch, Lane]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._lanes)

    def __iter__(self) -> Iterator[Lane]:
        return (lane for lanes in self._lanes.values() for lane in lanes.values())

    def has(self, lane: Lane) -> bool:
        return lane.branch in self._lanes.get(lane.turn, ())

    def has_turn(self, turn: Turn) -> bool:
        return turn in self._lanes

    def put(self, lane: Lane) -> list[Lane]:
        """Add or replace a lane, and return any that have had to make room."""
        lanes = self._lanes.setdefault(lane.turn, {})
        if known := lanes.get(branch := lane.branch):
            lane.last_size = lane.last_size or known.last_size
        lanes[branch] = lane
        if len(lanes) <= 2 * MAX_BRANCHES:
            return []
        newest = sorted(lanes.values(), key=by_age)[MAX_BRANCHES:]
        return [lanes.pop(each.branch) for each in newest]

    def remove(self, lane: Lane) -> None:
        lanes = self._lanes.get(turn := lane.turn)
        if lanes and lanes.pop(lane.branch, None) and not lanes:
            del self._lanes[turn]

    def move_to_end(self, turn: Turn) -> None:
        if turn in self._lanes:
            self._lanes.move_to_end(turn)

    def upcoming(self, may_go: Callable[[Lane], bool]) -> Iterator[Lane]:
        """Of each turn, the lane with the oldest job among those that may go."""
        for lanes in self._lanes.values():
            if len(lanes) == 1:
                yield from filter(may_go, lanes.values())
            else:
                yield from heapq.nsmallest(1, filter(may_go, lanes.values()), key=by_age)

    def oldest_of(self, turn: Turn, count: int, may_go: Callable[[Lane], bool]) -> list[Lane]:
        lanes = self._lanes[turn].values()
        if len(lanes) == 1:
            return list(lanes)
        return heapq.nsmallest(count, filter(may_go, lanes), key=by_age)
