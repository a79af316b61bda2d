"""Keeping a worker's picture of the lanes and the controls up to date."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence

from django_jobgroups.claiming import surveys
from django_jobgroups.claiming.fairness import Fairness
from django_jobgroups.claiming.gatekeeper import Gatekeeper
from django_jobgroups.claiming.lanes import Branch, Lane, TrackKey, Turn
from django_jobgroups.claiming.pacing import LapPacer
from django_jobgroups.claiming.turns import by_age
from django_jobgroups.conf import conf
from django_jobgroups.limits import pauses
from django_jobgroups.utils.logs import Warnings

EXPIRED_LANES_AT_ONCE = 4
NEVER = float("inf")


class Surveyor:
    def __init__(
        self, queues: Sequence[str], quarantined: bool, clock: Callable[[], float]
    ) -> None:
        self.fairness = Fairness()
        self.gatekeeper = Gatekeeper(self.fairness, quarantined, clock)
        self.pacer = LapPacer(clock)
        self.surveys = 0
        self._queues = queues
        self._quarantined = quarantined
        self._clock = clock
        self._warnings = Warnings()
        self._queue_rates: Mapping[str, str] = conf().rate_limits
        self._paused_names: set[str] = set()
        self._expired_up_to: dict[tuple[Turn, Branch], int] = {}
        self._laps_begun_at: dict[TrackKey, float] = {}
        self._newest_id = 0
        self._returned: deque[Lane] = deque()
        self._only_news: Lane | None = None
        self._survey_wanted = True
        self._survey_allowed_at = 0.0
        self._survey_due_at = 0.0

    def look_again(self, lane: Lane | None = None) -> None:
        """Note that there may be new jobs, in one lane if it is given. Any thread may call this."""
        if lane and lane.queue not in (self._queues or [lane.queue]):
            return
        if lane and self._is_idle() and not (self._paused_names or self.gatekeeper.lines):
            self._only_news = lane
        else:
            self._survey_wanted = True

    def come_back_to(self, found: list[Lane]) -> None:
        """Check lanes to which a job may have returned. In a long lap, they would have to wait.

        Any thread may call this.
        """
        if self._laps_begun_at:
            served = [lane for lane in found if lane.queue in (self._queues or [lane.queue])]
            self._returned.extend(served)

    def pass_over_next_job(self, lane: Lane, error: Exception) -> None:
        """Skip the lane's next job until the next survey, since the database refused its claim."""
        if surveys.skip_expired(lane, quarantined=self._quarantined):
            self._warnings.warn(f"Could not claim job {lane.next_id}, and passing over it: {error}")
            lane.next_id += 1
        else:
            self.fairness.remove(lane)

    def knows_of_jobs(self) -> bool:
        return bool(self.fairness) or self.gatekeeper.has_unchecked()

    def is_exhausted(self) -> bool:
        return self._is_idle() and self.gatekeeper.next_chance() == NEVER

    def next_refresh(self) -> float:
        if self._only_news or self._returned:
            return 0
        at_gates = min(self.gatekeeper.next_chance(), self.gatekeeper.reservations.next_look())
        return min(self._next_survey(), self._next_page(), at_gates)

    def refresh(self) -> None:
        if self._clock() >= self._next_page():
            self._turn_page()
        lane, self._only_news = self._only_news, None
        if self._clock() >= self._next_survey():
            self._survey()
        elif lane:
            self.fairness.add(*self._with_rates([lane]))
        while self._returned:
            self.gatekeeper.check_soon(self._with_rates([self._returned.popleft()]))
        self.gatekeeper.refresh()
        if self.gatekeeper.deadlocks.break_any():
            self._survey_wanted, self._survey_allowed_at = True, 0

    def _is_idle(self) -> bool:
        return not (self.fairness.has_tracks() or self._survey_wanted or self._only_news)

    def _next_survey(self) -> float:
        return max(self._survey_allowed_at, 0 if self._survey_wanted else self._survey_due_at)

    def _next_page(self) -> float:
        wanted = self.fairness.needing_pages()
        return min(
            (0 if gives else self.pacer.next_page() for _, _, gives in wanted), default=NEVER
        )

    def _turn_page(self) -> None:
        fairness, started_at = self.fairness, self._clock()
        track, lap, _ = max(fairness.needing_pages(), key=lambda each: each[2])
        bounds = lap.last_listed, lap.ends_at, fairness.page_size
        page = self._with_rates(surveys.page(track, *bounds, quarantined=self._quarantined))
        if fairness.turn_page(track, page, self._sift(page)):
            self._survey_wanted, self._survey_allowed_at = True, 0
        if not page:
            begun_at = self._laps_begun_at.pop(track)
            self.gatekeeper.lines.forget_unseen(track.__eq__, since=begun_at)
            self.pacer.note_lap(begun_at)
        self.pacer.note_page(started_at)
        self._park(page)

    def _survey(self) -> None:
        started_at, fairness = self._clock(), self.fairness
        if self._survey_wanted:
            self.pacer.hurry(started_at)
        self._survey_wanted, self._survey_due_at = False, 0  # Still due if a query fails.
        in_laps = fairness.in_laps()
        found, paused_names, rates = surveys.survey_pages(
            self._queues, fairness.page_size, in_laps, quarantined=self._quarantined
        )
        self._paused_names, self._queue_rates = set(paused_names), {**conf().rate_limits, **rates}
        found = self._with_rates([lane for lane in found if lane.track not in in_laps])
        self._skip_expired(found)
        last_ids = surveys.last_ids() if len(found) >= fairness.page_size else None
        fairness.replace(found, last_ids, self._sift(found))
        if begun := [track for track in fairness.in_laps() if track not in in_laps]:
            self._laps_begun_at |= dict.fromkeys(begun, started_at)
            self.pacer.note_page(started_at)
        self.gatekeeper.lines.forget_unseen(lambda t: t not in self._laps_begun_at, started_at)
        self._find_newest()
        self.surveys += 1
        self._survey_due_at = self._clock() + conf().poll_interval.total_seconds()
        self._rest_after(started_at)
        self._park(found)

    def _find_newest(self) -> None:
        """New jobs need not wait for a lap through many lanes that cannot start any."""
        if slow := {track for track, _, gives in self.fairness.needing_pages() if not gives}:
            found, self._newest_id = surveys.newest(
                self._newest_id, self._queues, quarantined=self._quarantined
            )
            for lane in self._with_rates([lane for lane in found if lane.track in slow]):
                self.gatekeeper.check_soon([lane]) if lane.has_gates else self.fairness.add(lane)

    def _with_rates(self, found: list[Lane]) -> list[Lane]:
        for lane in found if self._queue_rates else ():
            lane.queue_rate = self._queue_rates.get(lane.queue)
        return found

    def _rest_after(self, started_at: float) -> None:
        """Put the next survey off, the longer the slower this one was."""
        now = self._clock()
        rest = max(0, self._survey_allowed_at - now) + 3 * (now - started_at - 0.005)
        self._survey_allowed_at = now + min(conf().poll_interval.total_seconds(), rest)

    def _skip_expired(self, found: list[Lane]) -> None:
        """Start lanes behind their expired jobs, going on from where the last survey got to."""
        known, self._expired_up_to = self._expired_up_to, {}
        for lane in [lane for lane in found if lane.has_expired][:EXPIRED_LANES_AT_ONCE]:
            lane.next_id = max(lane.next_id, known.get((lane.turn, lane.branch), 0))
            if surveys.skip_expired(lane, quarantined=self._quarantined) and lane.has_expired:
                self._survey_wanted = True
            self._expired_up_to[lane.turn, lane.branch] = lane.next_id

    def _sift(self, found: list[Lane]) -> set[int]:
        keeper = self.gatekeeper
        gated = [
            lane for lane in found if lane.has_gates and lane.job_name not in self._paused_names
        ]
        # For a whole page that is likely to start, the check would cost a third of the claim.
        is_likely = keeper.is_all_open and len(gated) >= self.fairness.page_size
        if not gated or (is_likely and not keeper.lines):
            return set()
        waiting = keeper.sift(sorted(gated, key=by_age))
        keeper.is_all_open = not waiting
        return waiting

    def _park(self, found: list[Lane]) -> None:
        """A lane that is headed by a paused job is left alone until that is out of its way."""
        paused = [lane for lane in found if lane.job_name in self._paused_names]
        if paused and pauses.park(paused, quarantined=self._quarantined):
            self._survey_wanted = True
            for lane in paused:
                self.fairness.remove(lane)
