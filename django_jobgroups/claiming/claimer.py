"""Claiming the next batch: which lanes, and how much of each."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import islice, takewhile
from operator import attrgetter

from django_jobgroups.claiming.capacity import Capacity
from django_jobgroups.claiming.fairness import Fairness
from django_jobgroups.claiming.prefetch import MAX_BATCH, Prefetch
from django_jobgroups.conf import conf
from django_jobgroups.store.jobs import claiming, lanes
from django_jobgroups.store.jobs.claiming import Portion
from django_jobgroups.store.types import UNGROUPED, Claim, Lane

LANES_AT_ONCE = 250

# A quick job may have slow ones behind it, so a lane's claims grow by this factor at most.
GROWTH = 4

# A job starts this soon after its claim, or is checked again. That bounds how long after a block
# or a cancel a member can still start.
START_WITHIN_SECONDS = 0.2

# When one kind of slot is full, jobs of the other kind are sought this far into so many lanes.
OVERTAKE_IDS = 10_000
OVERTAKE_LANES = 8


class Claimer:
    def __init__(
        self,
        queues: Sequence[str],
        worker_id: int | None,
        capacity: Capacity,
        quarantined: bool = False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._queues = queues
        self._worker_id = worker_id
        self._capacity = capacity
        self._quarantined = quarantined
        self._clock = clock
        self._fairness = Fairness()
        self._throttled_until: dict[str, float] = {}
        self._only_news: Lane | None = None
        self._may_overtake = False
        self._survey_wanted = True
        self._survey_allowed_at = 0.0
        self._survey_due_at = 0.0

    def look_again(self, lane: Lane | None = None) -> None:
        """There may be new jobs, in this lane alone if one is given. Any thread may call this."""
        if lane and lane.queue not in (self._queues or [lane.queue]):
            return
        if lane and self.is_exhausted():
            self._only_news = lane
        else:
            self._survey_wanted = True

    def knows_of_jobs(self) -> bool:
        return bool(self._fairness)

    def is_exhausted(self) -> bool:
        return not (self._fairness or self._survey_wanted or self._only_news)

    def next_chance(self) -> float:
        """When claiming is next worth trying."""
        if self._only_news or self._fairness.needs_page():
            return 0
        if self._upcoming(1) or self._overtaking():
            return 0
        return min([self._next_survey(), *self._throttled_until.values()])

    def claim(self, at_most: int) -> list[Claim]:
        self._refresh_lanes()
        at_most = min(at_most, MAX_BATCH)
        start_by = self._clock() + self._capacity.threads.latency + START_WITHIN_SECONDS
        if portions := self._plan(at_most):
            if portions[0][0].queue in conf().rate_limits:
                claims, portions = self._claim_limited(portions[0])
            else:
                claims = claiming.claim(portions, self._worker_id, quarantined=self._quarantined)
            claims = self._advance(portions, claims)
        else:
            claims = self._overtake(at_most)
        for claim in claims:
            claim.start_by, claim.worker_id = start_by, self._worker_id
        return claims

    def _refresh_lanes(self) -> None:
        if wanted := self._fairness.needs_page():
            (priority, queue, _), after, until = wanted
            size = self._fairness.page_size
            page = lanes.page(queue, priority, after, until, size, quarantined=self._quarantined)
            if self._fairness.turn_page(wanted[0], page):
                self._survey_wanted, self._survey_allowed_at = True, 0
        now = self._clock()
        lane, self._only_news = self._only_news, None
        if now >= self._next_survey():
            self._survey()
        elif lane and not self._fairness:
            self._fairness.replace([lane])
        self._throttled_until = {q: t for q, t in self._throttled_until.items() if t > now}

    def _next_survey(self) -> float:
        return max(self._survey_allowed_at, 0 if self._survey_wanted else self._survey_due_at)

    def _survey(self) -> None:
        started_at = self._clock()
        self._survey_wanted, self._survey_due_at = False, 0  # Still due if the query fails.
        found = lanes.survey(
            self._queues,
            quarantined=self._quarantined,
            page_size=self._fairness.page_size,
            without_groups=[(key.queue, key.priority) for key in self._fairness.in_laps()],
        )
        is_long = len(found) >= self._fairness.page_size
        self._fairness.replace(found, lanes.newest_group_id() if is_long else 0)
        self._may_overtake = True
        now = self._clock()
        poll_interval = conf().poll_interval.total_seconds()
        self._survey_due_at = now + poll_interval
        # Many lanes or dead index entries make a survey slow. Spend little time on those.
        self._survey_allowed_at = now + min(poll_interval, 3 * (now - started_at - 0.005))

    def _upcoming(self, count: int) -> list[Lane]:
        """The lanes whose turn it is, among those whose next job has room."""
        with_room, for_job = self._capacity.with_room(), self._capacity.for_job

        def may_go(lane: Lane) -> bool:
            return lane.queue not in self._throttled_until and for_job(lane.job_name) in with_room

        return list(islice(self._fairness.upcoming(may_go), count))

    def _plan(self, at_most: int) -> list[Portion]:
        """Share the room among the lanes whose turn it is. A rate-limited one goes alone."""
        upcoming, limited = self._upcoming(LANES_AT_ONCE), conf().rate_limits
        if not upcoming:
            return []
        prefetch = self._capacity.for_job(upcoming[0].job_name)
        room = prefetch.room()
        if upcoming[0].queue in limited:
            return [(upcoming[0], min(int(room), at_most))]
        unlimited = takewhile(lambda lane: lane.queue not in limited, upcoming)
        sharers = [lane for lane in unlimited if self._capacity.for_job(lane.job_name) is prefetch]
        portions: list[Portion] = []
        for position, lane in enumerate(sharers):
            weight = prefetch.weight(lane.job_name)
            if weight > room or not at_most:
                break
            size = max(1, int(min(room / weight, at_most) / (len(sharers) - position)))
            size = min(size, max(2 * prefetch.slots, GROWTH * lane.last_size))
            portions.append((lane, size))
            room -= size * weight
            at_most -= size
        return portions

    def _claim_limited(self, portion: Portion) -> tuple[list[Claim], list[Portion]]:
        """Return the claims, and the portion as far as the queue's tokens covered it."""
        lane, size = portion
        limit = conf().rate_limits[lane.queue]
        claims, tokens = claiming.claim_within(
            limit, portion, self._worker_id, quarantined=self._quarantined
        )
        if (tokens_left := tokens - len(claims)) < 1:
            self._throttled_until[lane.queue] = self._clock() + limit.pause(tokens_left)
        return claims, [(lane, min(size, math.floor(tokens)))] if tokens >= 1 else []

    def _advance(self, portions: list[Portion], claims: list[Claim]) -> list[Claim]:
        """Move each lane past what it gave, and return the claims in running order."""
        by_lane = defaultdict(list)
        for claim in claims:
            by_lane[claim.queue, claim.group_id or UNGROUPED].append(claim)
        in_order = []
        for lane, size in portions:
            given = sorted(by_lane[lane.queue, lane.group_id], key=attrgetter("id"))
            if given:
                lane.next_id, lane.last_size = given[-1].id + 1, len(given)
                lane.job_name = max({claim.name for claim in given}, key=self._capacity.share_of)
            self._fairness.served(lane, is_empty=len(given) < size)
            in_order += given
        return in_order

    def _overtaking(self) -> tuple[Prefetch, list[Lane]] | None:
        """The kind of slot that is free, and the lanes whose heads wait for the other kind."""
        with_room, limited = self._capacity.with_room(), conf().rate_limits
        if not (self._may_overtake and self._capacity.task_names and len(with_room) == 1):
            return None
        waiting = self._fairness.upcoming(lambda lane: lane.queue not in limited)
        found = list(islice(waiting, OVERTAKE_LANES))
        return (with_room[0], found) if found else None

    def _overtake(self, at_most: int) -> list[Claim]:
        if not (overtaking := self._overtaking()):
            return []
        prefetch, waiting = overtaking
        room = min(int(prefetch.room()), at_most)
        portions = [(lane, max(1, room // len(waiting))) for lane in waiting[:room]]
        claims = claiming.claim_by_name(
            portions,
            self._worker_id,
            quarantined=self._quarantined,
            names=self._capacity.task_names,
            are_wanted=prefetch is self._capacity.tasks,
            within=OVERTAKE_IDS,
        )
        self._may_overtake = bool(claims)
        return sorted(claims, key=attrgetter("id"))
