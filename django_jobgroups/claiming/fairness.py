"""Whose turn it is among the lanes that have ready jobs.

The highest priority goes first. At one priority, each queue has up to three tracks that take turns:
its keys, its groups, and its other jobs. So do the lanes within a track. Newcomers join last.

A track with more than a page of lanes is gone through a page at a time, in laps, and each lane gets
one turn a lap. So neither memory nor the work for a job grows with the number of lanes. Where few
of a page's lanes can start a job, those stay on, as in a short track.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, zip_longest

from django_jobgroups.claiming.lanes import Lane, LaneId, LaneKind, TrackKey

PAGE_SIZE = 1000


@dataclass
class Lap:
    listed_to: LaneId
    ends_at: LaneId  # Lanes that arrive beyond this wait for the next lap, or it might never end.
    unserved: set[LaneId] = field(default_factory=set)  # Of this page.
    turns_on_page: int = 0
    has_left_jobs: bool = False


@dataclass
class Track:
    lanes: OrderedDict[LaneId, Lane] = field(default_factory=OrderedDict)
    lap: Lap | None = None

    def add_page(self, lap: Lap, lanes: dict[LaneId, Lane]) -> None:
        self.lap, lap.listed_to = lap, next(reversed(lanes))
        lap.unserved, lap.turns_on_page = set(lanes), len(lanes)
        self.update(lanes)

    def update(self, lanes: Mapping[LaneId, Lane]) -> None:
        for lane_id in lanes.keys() & self.lanes.keys():
            lanes[lane_id].last_size = self.lanes[lane_id].last_size
        self.lanes.update(lanes)


class Fairness:
    def __init__(self, page_size: int = PAGE_SIZE) -> None:
        self.page_size = page_size
        self._tracks: OrderedDict[TrackKey, Track] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._tracks)

    def in_laps(self) -> list[TrackKey]:
        """The tracks that a survey may leave out."""
        return [key for key, track in self._tracks.items() if track.lap]

    def replace(
        self, surveyed: Iterable[Lane], last_ids: Mapping[LaneKind, LaneId] | None = None
    ) -> None:
        """Take in a survey, with at most a page for each track. Known lanes keep their place."""
        found: dict[TrackKey, dict[LaneId, Lane]] = {}
        for lane in surveyed:
            found.setdefault(lane.track, {})[lane.id] = lane
        for key in list(dict.fromkeys(chain(self._tracks, found))):
            track, lanes = self._tracks.setdefault(key, Track()), found.get(key, {})
            if track.lap:
                continue
            if last_ids and len(lanes) >= self.page_size:
                track.add_page(Lap(0, last_ids[key.kind]), lanes)
            else:
                for gone in track.lanes.keys() - lanes.keys():
                    del track.lanes[gone]
                track.update(lanes)
                self._drop_if_empty(key)

    def needs_page(self) -> tuple[TrackKey, LaneId, LaneId] | None:
        """A track whose page has had its turns, and the range that is left of its lap."""
        for key, track in self._tracks.items():
            if track.lap and not track.lap.unserved:
                return key, track.lap.listed_to, track.lap.ends_at
        return None

    def turn_page(self, key: TrackKey, lanes: list[Lane]) -> bool:
        """Return whether a lap is over that has left jobs behind. The next begins with a survey."""
        track = self._tracks[key]
        if lanes and track.lap:
            track.add_page(track.lap, {lane.id: lane for lane in lanes})
            return False
        lap, track.lap = track.lap, None
        self._drop_if_empty(key)
        return bool(lap and lap.has_left_jobs)

    def add(self, lane: Lane) -> None:
        self._tracks.setdefault(lane.track, Track()).lanes.setdefault(lane.id, lane)

    def remove(self, lane: Lane) -> None:
        """Take out one that could start no job in its turn."""
        if (track := self._tracks.get(lane.track)) and track.lanes.pop(lane.id, None):
            if track.lap and lane.id in track.lap.unserved:
                track.lap.unserved.remove(lane.id)
                track.lap.turns_on_page -= 1
            self._drop_if_empty(lane.track)

    def upcoming(self, may_go: Callable[[Lane], bool] = lambda lane: True) -> Iterator[Lane]:
        """The lanes that may go, of the highest priority that has any, in turn."""
        for priority in sorted({key.priority for key in self._tracks}, reverse=True):
            tracks = (track for key, track in self._tracks.items() if key.priority == priority)
            rounds = zip_longest(*(filter(may_go, track.lanes.values()) for track in tracks))
            lanes = filter(None, chain.from_iterable(rounds))
            if first := next(lanes, None):
                return chain([first], lanes)
        return iter(())

    def served(self, lane: Lane, *, is_empty: bool, gave_jobs: bool = True) -> bool:
        """Return False if the lane has to wait for the next lap."""
        key, lane_id = lane.track, lane.id
        track = self._tracks[key]
        self._tracks.move_to_end(key)
        del track.lanes[lane_id]
        stays = True
        if lap := track.lap:
            lap.unserved.discard(lane_id)
            stays = lap.turns_on_page <= self.page_size // 10
            lap.has_left_jobs |= gave_jobs and not stays
        if stays and not is_empty:
            track.lanes[lane_id] = lane
        self._drop_if_empty(key)
        return stays

    def _drop_if_empty(self, key: TrackKey) -> None:
        if not (self._tracks[key].lanes or self._tracks[key].lap):
            del self._tracks[key]
