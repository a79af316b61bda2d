"""Whose turn it is among the lanes that have ready jobs.

The highest priority goes first. At one priority, each queue's ungrouped jobs and each queue's
groups are tracks that take turns, and so do the groups within a track. Newcomers join last.

A track with more than a page of lanes is gone through a page at a time, in laps, and each lane gets
one turn a lap. So neither memory nor the work for a job grows with the number of lanes.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from typing import NamedTuple

from django_jobgroups.store.types import UNGROUPED, Lane

PAGE_SIZE = 1000


class TrackKey(NamedTuple):
    priority: int
    queue: str
    is_grouped: bool


@dataclass
class Track:
    lanes: OrderedDict[int, Lane] = field(default_factory=OrderedDict)
    # In a lap: the last group that was listed, and the last that this lap is to reach.
    lap: tuple[int, int] | None = None


def _key_of(lane: Lane) -> TrackKey:
    return TrackKey(lane.priority, lane.queue, lane.group_id != UNGROUPED)


class Fairness:
    def __init__(self, page_size: int = PAGE_SIZE) -> None:
        self.page_size = page_size
        self._tracks: OrderedDict[TrackKey, Track] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._tracks)

    def in_laps(self) -> list[TrackKey]:
        """The tracks that a survey may leave out."""
        return [key for key, track in self._tracks.items() if track.lap]

    def replace(self, surveyed: Iterable[Lane], newest_group_id: int = 0) -> None:
        """Take in a survey, with at most a page for each track. Known lanes keep their place."""
        found: dict[TrackKey, dict[int, Lane]] = {}
        for lane in surveyed:
            found.setdefault(_key_of(lane), {})[lane.group_id] = lane
        known, self._tracks = self._tracks, OrderedDict()
        for key in dict.fromkeys(chain(known, found)):
            track = known.get(key) or Track()
            if not track.lap:
                track = self._merge(track, found.get(key, {}), newest_group_id)
            if track.lanes or track.lap:
                self._tracks[key] = track

    def needs_page(self) -> tuple[TrackKey, int, int] | None:
        """A track whose page has had its turns, and the range of groups that is left of its lap."""
        for key, track in self._tracks.items():
            if track.lap and not track.lanes:
                return key, *track.lap
        return None

    def turn_page(self, key: TrackKey, lanes: list[Lane]) -> bool:
        """Return whether the lap is over. The next begins with a survey."""
        track = self._tracks[key]
        if not (lanes and track.lap):
            del self._tracks[key]
            return True
        track.lanes = OrderedDict((lane.group_id, lane) for lane in lanes)
        track.lap = lanes[-1].group_id, track.lap[1]
        return False

    def upcoming(self, may_go: Callable[[Lane], bool] = lambda lane: True) -> Iterator[Lane]:
        """The lanes that may go, of the highest priority that has any, in turn."""
        for priority in sorted({key.priority for key in self._tracks}, reverse=True):
            tracks = (track for key, track in self._tracks.items() if key.priority == priority)
            rounds = zip_longest(*(filter(may_go, track.lanes.values()) for track in tracks))
            lanes = filter(None, chain.from_iterable(rounds))
            if first := next(lanes, None):
                return chain([first], lanes)
        return iter(())

    def served(self, lane: Lane, *, is_empty: bool) -> None:
        key = _key_of(lane)
        track = self._tracks.pop(key)
        del track.lanes[lane.group_id]
        if not (is_empty or track.lap):
            track.lanes[lane.group_id] = lane
        if track.lanes or track.lap:
            self._tracks[key] = track

    def _merge(self, known: Track, found: dict[int, Lane], newest_group_id: int) -> Track:
        for group_id in found.keys() & known.lanes.keys():
            found[group_id].last_size = known.lanes[group_id].last_size
        in_order = (group_id for group_id in chain(known.lanes, found) if group_id in found)
        lanes = OrderedDict((group_id, found[group_id]) for group_id in in_order)
        # Groups that arrive during a lap wait for the next, or it might never end.
        lap = (max(found), newest_group_id) if len(found) >= self.page_size else None
        return Track(lanes, lap)
