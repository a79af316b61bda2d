"""Keeping a worker's picture of the lanes and the controls up to date."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from django_jobgroups.claiming import lanes
from django_jobgroups.claiming.fairness import Fairness
from django_jobgroups.claiming.lanes import Lane, LaneId, TrackKey
from django_jobgroups.conf import conf
from django_jobgroups.groups import members
from django_jobgroups.limits import pauses
from django_jobgroups.limits.waiting_keys import WaitingKeys
from django_jobgroups.utils.logs import Warnings

EXPIRED_LANES_AT_ONCE = 4


class Surveyor:
    def __init__(
        self, queues: Sequence[str], quarantined: bool, clock: Callable[[], float]
    ) -> None:
        self.fairness = Fairness()
        self.queue_rates: Mapping[str, str] = conf().rate_limits
        self.surveys = 0
        self._queues = queues
        self._quarantined = quarantined
        self._clock = clock
        self._waiting = WaitingKeys(quarantined, clock)
        self._keys_go_freely = False  # Whether no lane of a key has lately been kept back.
        self._warnings = Warnings()
        self._paused_names: set[str] = set()
        self._expired_up_to: dict[tuple[TrackKey, LaneId], int] = {}
        self._only_news: Lane | None = None
        self._survey_wanted = True
        self._survey_allowed_at = 0.0
        self._survey_due_at = 0.0

    def look_again(self, lane: Lane | None = None) -> None:
        """Note that there may be new jobs, in one lane if it is given. Any thread may call this."""
        if lane and lane.queue not in (self._queues or [lane.queue]):
            return
        if lane and self._is_idle() and not self._paused_names:
            self._only_news = lane
        else:
            self._survey_wanted = True

    def free(self, keys: Iterable[str]) -> None:
        """Try these keys again, since a job of each has ended."""
        for lane in self._waiting.take(keys):
            self.fairness.add(lane)

    def served(self, lane: Lane, asked: int, given: int) -> None:
        is_short = given < asked
        stays = self.fairness.served(lane, is_empty=is_short, gave_jobs=given > 0)
        if lane.key and not given:
            self._keys_go_freely = False
        if lane.key and is_short and stays:
            self._waiting.add(lane, gave_jobs=given > 0)

    def pass_over_next_job(self, lane: Lane, error: Exception) -> None:
        """Skip the lane's next job until the next survey, since the database refused its claim."""
        if lanes.skip_expired(lane, quarantined=self._quarantined):
            self._warnings.warn(f"Could not claim job {lane.next_id}, and passing over it: {error}")
            members.make_way(lane.next_id)
            lane.next_id += 1
        else:
            self.fairness.remove(lane)

    def knows_of_jobs(self) -> bool:
        return bool(self.fairness) or self._waiting.has_unchecked()

    def is_exhausted(self) -> bool:
        return self._is_idle() and self._waiting.next_chance() == float("inf")

    def next_refresh(self) -> float:
        if self._only_news or self.fairness.needs_page():
            return 0
        return min(self._next_survey(), self._waiting.next_chance())

    def refresh(self) -> None:
        self._turn_page()
        lane, self._only_news = self._only_news, None
        if self._clock() >= self._next_survey():
            self._survey()
            return
        for found in [*self._waiting.take_due(), *([lane] if lane else [])]:
            self.fairness.add(found)

    def _is_idle(self) -> bool:
        return not (self.fairness or self._survey_wanted or self._only_news)

    def _next_survey(self) -> float:
        return max(self._survey_allowed_at, 0 if self._survey_wanted else self._survey_due_at)

    def _turn_page(self) -> None:
        if not (wanted := self.fairness.needs_page()):
            return
        started_at = self._clock()
        page = lanes.page(*wanted, self.fairness.page_size, quarantined=self._quarantined)
        needs_another_lap = self.fairness.turn_page(wanted[0], page)
        self._remove_waiting(page)
        self._rest_after(started_at)
        if needs_another_lap:
            self._survey_wanted, self._survey_allowed_at = True, 0
        self._park(page)

    def _survey(self) -> None:
        started_at, fairness = self._clock(), self.fairness
        self._survey_wanted, self._survey_due_at = False, 0  # Still due if a query fails.
        in_laps = fairness.in_laps()
        found, paused_names, rates = lanes.survey_pages(
            self._queues, fairness.page_size, in_laps, quarantined=self._quarantined
        )
        found = [lane for lane in found if lane.track not in in_laps] if in_laps else found
        fairness.replace(found, lanes.last_ids() if len(found) >= fairness.page_size else None)
        self._paused_names = set(paused_names)
        self.queue_rates = {**conf().rate_limits, **rates}
        self._waiting.forget()
        self._skip_expired(found)
        self._remove_waiting(found)
        self.surveys += 1
        self._survey_due_at = self._clock() + conf().poll_interval.total_seconds()
        self._rest_after(started_at)
        self._park(found)

    def _rest_after(self, started_at: float) -> None:
        """Put the next survey off, the longer the slower this one was."""
        now = self._clock()
        rest = max(0, self._survey_allowed_at - now) + 3 * (now - started_at - 0.005)
        self._survey_allowed_at = now + min(conf().poll_interval.total_seconds(), rest)

    def _skip_expired(self, found: list[Lane]) -> None:
        """Start lanes behind their expired jobs, going on from where the last survey got to."""
        known, self._expired_up_to = self._expired_up_to, {}
        for lane in [lane for lane in found if lane.has_expired][:EXPIRED_LANES_AT_ONCE]:
            lane.next_id = max(lane.next_id, known.get((lane.track, lane.id), 0))
            if lanes.skip_expired(lane, quarantined=self._quarantined) and lane.has_expired:
                self._survey_wanted = True
            self._expired_up_to[lane.track, lane.id] = lane.next_id

    def _remove_waiting(self, found: list[Lane]) -> None:
        keyed = [lane for lane in found if lane.key and lane.job_name not in self._paused_names]
        # For a whole page that is likely to start, the check would cost a third of the claim.
        if keyed and not (self._keys_go_freely and len(keyed) >= self.fairness.page_size):
            kept = self._waiting.keep_back(keyed)
            self._keys_go_freely = not kept
            for lane in kept:
                self.fairness.remove(lane)

    def _park(self, found: list[Lane]) -> None:
        """A lane that is headed by a paused job is left alone until that is out of its way."""
        paused = [lane for lane in found if lane.job_name in self._paused_names]
        if paused and pauses.park(paused, quarantined=self._quarantined):
            self._survey_wanted = True
            for lane in paused:
                self.fairness.remove(lane)
