"""``--max-jobs`` and ``--max-memory``: when a process has done enough."""

import sys

from django_jobgroups.worker.config import WorkerConfig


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
        """A job counts from its start, as it may run for hours."""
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
