"""Whose turn it is among the lanes that have ready jobs.

The highest priority goes first. At one priority, each queue's ungrouped jobs and each queue's
groups are tracks that take turns, and so do the groups within a track. Newcomers join last.
"""

from collections import OrderedDict
from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import chain, zip_longest
from typing import NamedTuple

from django_jobgroups.store.types import UNGROUPED, Lane


class Track(NamedTuple):
    priority: int
    queue: str
    is_grouped: bool


NO_LANES: Mapping[int, Lane] = {}


def _track_of(lane: Lane) -> Track:
    return Track(lane.priority, lane.queue, lane.group_id != UNGROUPED)


class Fairness:
    def __init__(self) -> None:
        self._tracks: OrderedDict[Track, OrderedDict[int, Lane]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._tracks)

    def replace(self, surveyed: Iterable[Lane]) -> None:
        """Take in a survey. Lanes that were known keep their place."""
        found: dict[Track, dict[int, Lane]] = {}
        known = self._tracks
        for lane in surveyed:
            track = _track_of(lane)
            if earlier := known.get(track, NO_LANES).get(lane.group_id):
                lane.last_size = earlier.last_size
            found.setdefault(track, {})[lane.group_id] = lane
        self._tracks = OrderedDict()
        for track in chain(known, found):
            if lanes := found.get(track):
                in_order = chain(known.get(track, NO_LANES), lanes)
                self._tracks[track] = OrderedDict(
                    (key, lanes[key]) for key in in_order if key in lanes
                )

    def upcoming(self, skipped_queues: Container[str] = ()) -> Iterator[Lane]:
        """The lanes of the highest priority, in turn."""
        tracks = [track for track in self._tracks if track.queue not in skipped_queues]
        top = max((track.priority for track in tracks), default=None)
        rounds = zip_longest(*(self._tracks[t].values() for t in tracks if t.priority == top))
        return filter(None, chain.from_iterable(rounds))

    def served(self, lane: Lane, *, is_empty: bool) -> None:
        track = _track_of(lane)
        lanes = self._tracks.pop(track)
        del lanes[lane.group_id]
        if not is_empty:
            lanes[lane.group_id] = lane
        if lanes:
            self._tracks[track] = lanes
