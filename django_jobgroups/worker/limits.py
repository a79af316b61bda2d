"""``--max-jobs`` and ``--max-memory``: when a process has done enough."""

import sys

from django_jobgroups.worker.config import WorkerConfig


class Limits:
    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        self._jobs_left = config.max_jobs or sys.maxsize

    def count(self, finished: int) -> None:
        self._jobs_left -= finished
        # Only after a job, so that a limit below the start-up size still lets work get done.
        if finished and self._config.max_memory and _peak_megabytes() > self._config.max_memory:
            self._jobs_left = 0

    def are_reached(self) -> bool:
        return self._jobs_left <= 0

    def allowance(self, held: int) -> int:
        """How many more jobs a process that holds this many may claim."""
        return max(0, (1 if self._config.quarantine else self._jobs_left) - held)


def _peak_megabytes() -> float:
    if sys.platform == "win32":
        raise NotImplementedError("--max-memory is not available on Windows.")
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1024**2 if sys.platform == "darwin" else peak / 1024
