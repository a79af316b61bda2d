"""Claiming the next batch: which lanes, and how much of each."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import islice, takewhile
from operator import attrgetter

from django_jobgroups.claiming.fairness import Fairness
from django_jobgroups.claiming.prefetch import MAX_BATCH, Prefetch
from django_jobgroups.conf import conf
from django_jobgroups.store.jobs import claiming
from django_jobgroups.store.jobs.claiming import Portion
from django_jobgroups.store.types import UNGROUPED, Claim, Lane

LANES_AT_ONCE = 32

# A quick job may have slow ones behind it, so a lane's claims grow by this factor at most.
GROWTH = 4

# A job starts this soon after its claim was sent, or is checked again. That bounds how long after
# a block or a cancel a member can still start.
START_WITHIN_SECONDS = 0.2


class Claimer:
    def __init__(
        self,
        queues: Sequence[str],
        worker_id: int | None,
        prefetch: Prefetch,
        quarantined: bool = False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._queues = queues
        self._quarantined = quarantined
        self._clock = clock
        self._worker_id = worker_id
        self._prefetch = prefetch
        self._fairness = Fairness()
        self._throttled_until: dict[str, float] = {}
        self._only_news: Lane | None = None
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
        """When claiming is next worth trying, if there is room."""
        if self._only_news or any(self._fairness.upcoming(self._throttled_until)):
            return 0
        return min([self._next_survey(), *self._throttled_until.values()])

    def claim(self, at_most: int) -> list[Claim]:
        now = self._clock()
        lane, self._only_news = self._only_news, None
        if now >= self._next_survey():
            self._survey()
        elif lane and not self._fairness:
            self._fairness.replace([lane])
        self._throttled_until = {q: t for q, t in self._throttled_until.items() if t > now}
        portions = self._plan(min(at_most, MAX_BATCH))
        if not portions:
            return []

        start_by = self._clock() + START_WITHIN_SECONDS
        if portions[0][0].queue in conf().rate_limits:
            claims, portions = self._claim_limited(portions[0])
        else:
            claims = claiming.claim(portions, self._worker_id, quarantined=self._quarantined)
        for claim in claims:
            claim.start_by = start_by
        return self._advance(portions, claims)

    def _next_survey(self) -> float:
        return max(self._survey_allowed_at, 0 if self._survey_wanted else self._survey_due_at)

    def _survey(self) -> None:
        started_at = self._clock()
        self._survey_wanted, self._survey_due_at = False, 0  # Still due if the query fails.
        self._fairness.replace(claiming.survey(self._queues, quarantined=self._quarantined))
        now = self._clock()
        poll_interval = conf().poll_interval.total_seconds()
        self._survey_due_at = now + poll_interval
        # Thousands of lanes or dead index entries make a survey slow. Spend little time on those.
        self._survey_allowed_at = now + min(poll_interval, 3 * (now - started_at - 0.005))

    def _plan(self, at_most: int) -> list[Portion]:
        """Share the room among the lanes whose turn it is. A rate-limited one goes alone."""
        room, limited = self._prefetch.room(), conf().rate_limits
        lanes = list(islice(self._fairness.upcoming(self._throttled_until), LANES_AT_ONCE))
        if lanes and lanes[0].queue in limited:
            return [(lanes[0], min(int(room), at_most))]
        lanes = list(takewhile(lambda lane: lane.queue not in limited, lanes))
        portions: list[Portion] = []
        for position, lane in enumerate(lanes):
            weight = self._prefetch.weight(lane.job_name)
            if weight > room or not at_most:
                break
            sharers = len(lanes) - position
            size = max(1, int(min(room / weight, at_most) / sharers))
            size = min(size, max(2 * self._prefetch.threads, GROWTH * lane.last_size))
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
        """Move each lane past what it gave, and return the claims in running command."""
        by_lane = defaultdict(list)
        for claim in claims:
            by_lane[claim.queue, claim.group_id or UNGROUPED].append(claim)
        in_order = []
        for lane, size in portions:
            given = sorted(by_lane[lane.queue, lane.group_id], key=attrgetter("id"))
            if given:
                lane.next_id, lane.last_size = given[-1].id + 1, len(given)
                lane.job_name = max({claim.name for claim in given}, key=self._prefetch.weight)
            self._fairness.served(lane, is_empty=len(given) < size)
            in_order += given
        return in_order
