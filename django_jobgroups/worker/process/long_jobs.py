"""What the dispatcher does for jobs while they run: record their progress, and notice cancels."""

import time
from collections.abc import Callable

from django_jobgroups.store.jobs import long_jobs, running
from django_jobgroups.store.types import Claim

LOOK_EVERY_SECONDS = 0.3


class LongJobs:
    def __init__(self) -> None:
        self.reporting: dict[int, Claim] = {}  # Those with new progress. Any thread adds to it.
        self.due_at = 0.0
        self._running_before: set[int] = set()

    def look_after(self, claimed: dict[int, Claim], running_ids: Callable[[], set[int]]) -> None:
        if time.monotonic() < self.due_at:
            return
        self.due_at = time.monotonic() + LOOK_EVERY_SECONDS
        self.write_progress()
        # Only those that were there at the last look, so that quick jobs cost no query.
        before, self._running_before = self._running_before, running_ids()
        lasting = [claimed[pk] for pk in before & self._running_before & claimed.keys()]
        if claims := [claim for claim in lasting if not claim.is_cancelled]:
            answers = running.is_to_be_interrupted(claims)
            for claim in claims:
                claim.is_cancelled |= answers[claim.id]

    def write_progress(self) -> None:
        if claims := [self.reporting.pop(pk) for pk in list(self.reporting)]:
            try:
                long_jobs.write_progress(claims)
            except BaseException:
                for claim in claims:
                    self.reporting.setdefault(claim.id, claim)
                raise
