"""Whose turn it is among the lanes that have ready jobs.

The highest priority goes first. At one priority, each queue has up to three tracks that take turns:
its keys, its groups, and its other jobs. So do the lanes within a track. Newcomers join last.

A track with more than a page of lanes is gone through a page at a time, in laps, and each lane gets
one turn a lap. So neither memory nor the work for a job grows with the number of lanes. Where few
of a page's lanes can start a job, those stay on, as in a short track.
"""

from collections import OrderedDict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, zip_longest

from django_jobgroups.claiming.lanes import Lane, LaneId, LaneKind, TrackKey, Turn
from django_jobgroups.claiming.turns import Turns

PAGE_SIZE = 1000


@dataclass
class Lap:
    last_listed: Lane
    ends_at: LaneId  # Lanes that arrive beyond this wait for the next lap, or it might never end.
    unserved: set[Turn] = field(default_factory=set)  # Of this page.
    turns_on_page: int = 0
    has_left_jobs: bool = False


@dataclass
class Track:
    lanes: Turns = field(default_factory=Turns)
    lap: Lap | None = None

    def add_page(self, lap: Lap, lanes: list[Lane], waiting: Container[int]) -> None:
        self.lap, lap.last_listed = lap, lanes[-1]
        lap.unserved = {lane.turn for lane in lanes if id(lane) not in waiting}
        lap.turns_on_page = len(lap.unserved)
        self.update(lanes, waiting)

    def update(self, lanes: list[Lane], waiting: Container[int]) -> None:
        for lane in lanes:
            self.lanes.remove(lane) if id(lane) in waiting else self.lanes.put(lane)


class Fairness:
    """Where it takes in lanes, ``waiting`` has the ``id()`` of each that cannot start a job now."""

    def __init__(self, page_size: int = PAGE_SIZE) -> None:
        self.page_size = page_size
        self._tracks: OrderedDict[TrackKey, Track] = OrderedDict()

    def __bool__(self) -> bool:
        return any(track.lanes for track in self._tracks.values())

    def has_tracks(self) -> bool:
        """Whether there is any lane or lap. It loops over nothing, so any thread may call it."""
        return bool(self._tracks)

    def has(self, lane: Lane) -> bool:
        return bool((track := self._tracks.get(lane.track)) and track.lanes.has(lane))

    def in_laps(self) -> list[TrackKey]:
        """The tracks that a survey may leave out."""
        return [key for key, track in self._tracks.items() if track.lap]

    def replace(
        self,
        surveyed: Iterable[Lane],
        last_ids: Mapping[LaneKind, LaneId] | None = None,
        waiting: Container[int] = (),
    ) -> None:
        """Take in a survey, with at most a page for each track. Known lanes keep their place."""
        found: dict[TrackKey, list[Lane]] = {}
        for lane in surveyed:
            found.setdefault(lane.track, []).append(lane)
        for key in list(dict.fromkeys(chain(self._tracks, found))):
            track, lanes = self._tracks.setdefault(key, Track()), found.get(key, [])
            if track.lap:
                continue
            if last_ids and len(lanes) >= self.page_size:
                track.add_page(Lap(lanes[-1], last_ids[key.kind]), lanes, waiting)
            else:
                listed = {(lane.turn, lane.branch) for lane in lanes}
                track.update(lanes, waiting)
                for gone in [
                    lane for lane in track.lanes if (lane.turn, lane.branch) not in listed
                ]:
                    track.lanes.remove(gone)
                self._drop_if_empty(key)

    def needing_pages(self) -> Iterator[tuple[TrackKey, Lap, bool]]:
        """The tracks whose pages have had their turns, and whether those pages give jobs."""
        for key, track in self._tracks.items():
            if (lap := track.lap) and not lap.unserved:
                yield key, lap, self._is_full(lap) or bool(lap.turns_on_page and not track.lanes)

    def turn_page(self, key: TrackKey, lanes: list[Lane], waiting: Container[int]) -> bool:
        """Return whether a lap is over that has left jobs behind. The next begins with a survey."""
        track = self._tracks[key]
        if lanes and track.lap:
            track.add_page(track.lap, lanes, waiting)
            return False
        lap, track.lap = track.lap, None
        self._drop_if_empty(key)
        return bool(lap and lap.has_left_jobs)

    def add(self, lane: Lane) -> None:
        if not (track := self._tracks.get(lane.track)):
            track = self._tracks[lane.track] = Track()
        track.lanes.put(lane)

    def remove(self, lane: Lane) -> None:
        """Take out one that could start no job in its turn."""
        if track := self._tracks.get(lane.track):
            track.lanes.remove(lane)
            if track.lap and not track.lanes.has_turn(lane.turn):
                track.lap.unserved.discard(lane.turn)
            self._drop_if_empty(lane.track)

    def upcoming(self, may_go: Callable[[Lane], bool] = lambda lane: True) -> Iterator[Lane]:
        """A lane for each turn that may go, of the highest priority that has any."""
        for priority in sorted({key.priority for key in self._tracks}, reverse=True):
            tracks = (track for key, track in self._tracks.items() if key.priority == priority)
            rounds = zip_longest(*(track.lanes.upcoming(may_go) for track in tracks))
            lanes = filter(None, chain.from_iterable(rounds))
            if first := next(lanes, None):
                return chain([first], lanes)
        return iter(())

    def sharing_turn(self, lane: Lane, count: int, may_go: Callable[[Lane], bool]) -> list[Lane]:
        """Up to so many lanes of an upcoming one's turn."""
        return self._tracks[lane.track].lanes.oldest_of(lane.turn, count, may_go)

    def served(self, lane: Lane, *, is_empty: bool, gave_jobs: bool = True) -> bool:
        """Return False if the lane has to wait for the next lap."""
        key, turn = lane.track, lane.turn
        track = self._tracks[key]
        self._tracks.move_to_end(key)
        stays = True
        if lap := track.lap:
            lap.unserved.discard(turn)
            stays = not self._is_full(lap)
            lap.has_left_jobs |= gave_jobs and not stays
        if is_empty or not stays:
            track.lanes.remove(lane)
        track.lanes.move_to_end(turn)
        self._drop_if_empty(key)
        return stays

    def _is_full(self, lap: Lap) -> bool:
        return lap.turns_on_page > self.page_size // 10

    def _drop_if_empty(self, key: TrackKey) -> None:
        if not (self._tracks[key].lanes or self._tracks[key].lap):
            del self._tracks[key]
