"""When a process has done enough: ``--burst``, ``--max-jobs`` and ``--max-memory``."""

import sys
import time

from django_jobgroups.claiming import workers
from django_jobgroups.claiming.surveyor import Surveyor
from django_jobgroups.worker.config import WorkerConfig
from django_jobgroups.worker.maintenance import Maintenance

# How long a burst waits for another transaction to let go of a group.
PATIENCE_SECONDS = 1.0
LOOK_AGAIN_SECONDS = 0.05


class Burst:
    """A burst is over when a survey that followed a full round of maintenance finds nothing."""

    def __init__(
        self, config: WorkerConfig, worker_id: int, surveyor: Surveyor, maintenance: Maintenance
    ) -> None:
        self._waits_for_siblings = not config.quarantine
        self._worker_id = worker_id
        self._surveyor = surveyor
        self._maintenance = maintenance
        self._last_busy_at = time.monotonic()
        self._round: int | None = None
        self._has_surveyed = False
        self._look_at = 0.0

    def note_work(self) -> None:
        self._last_busy_at = time.monotonic()
        self._start_over(0)

    def is_over(self) -> bool:
        """Ask again and again while the process has no job."""
        now = time.monotonic()
        if not self._surveyor.is_exhausted() or now < self._look_at:
            return False
        if self._round is None:
            self._round = self._maintenance.request_round()
        elif self._maintenance.has_caught_up(self._round) and not self._has_surveyed:
            self._has_surveyed = True
            self._surveyor.look_again()
        elif self._has_surveyed:
            is_patient = now < self._last_busy_at + PATIENCE_SECONDS
            if (
                not (is_patient and self._maintenance.settler.is_contended)
                and not self._siblings_are_busy()
            ):
                return True
            self._start_over(now + LOOK_AGAIN_SECONDS)
        return False

    def _siblings_are_busy(self) -> bool:
        return self._waits_for_siblings and workers.siblings_are_busy(self._worker_id)

    def _start_over(self, look_at: float) -> None:
        self._round, self._has_surveyed, self._look_at = None, False, look_at


class Recycling:
    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        self._jobs_left = config.max_jobs or sys.maxsize

    def count(self, finished: int) -> None:
        self._jobs_left -= finished
        # Only after a job, so that a limit below the start-up size still lets work get done.
        if finished and self._config.max_memory and _peak_megabytes() > self._config.max_memory:
            self._jobs_left = 0

    def is_due(self, running: int) -> bool:
        """Whether the process has done enough. A job counts once begun, as it may take hours."""
        return self._jobs_left <= running

    def allowance(self, claimed: int) -> int:
        """How many more jobs a process that has this many may claim."""
        return max(0, self._jobs_left - claimed)


def _peak_megabytes() -> float:
    if sys.platform == "win32":
        raise NotImplementedError("--max-memory is not available on Windows.")
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1024**2 if sys.platform == "darwin" else peak / 1024
