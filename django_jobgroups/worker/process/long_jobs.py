"""What the dispatcher does for jobs while they run: record their progress, and notice cancels."""

import time
from collections.abc import Callable

from django_jobgroups.store.isolation import refused_among
from django_jobgroups.store.jobs import long_jobs, running
from django_jobgroups.store.types import Claim
from django_jobgroups.utils.logs import Warnings

LOOK_EVERY_SECONDS = 0.3


class LongJobs:
    def __init__(self) -> None:
        self.reporting: dict[int, Claim] = {}  # Those with new progress. Any thread adds to it.
        self.due_at = 0.0
        self._warnings = Warnings()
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
                for claim, error in refused_among(claims, long_jobs.write_progress):
                    self._warnings.warn(f"Could not write the progress of job {claim.id}: {error}")
            except BaseException:
                for claim in claims:
                    self.reporting.setdefault(claim.id, claim)
                raise
