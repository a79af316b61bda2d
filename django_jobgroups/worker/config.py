from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    queues: tuple[str, ...] = ()  # Empty for all.
    processes: int = 1
    threads: int = 4
    async_jobs: int | None = None  # By default, as many as there are threads.
    burst: bool = False
    grace: float = 25
    max_jobs: int | None = None
    max_memory: int | None = None  # In megabytes.
    verbosity: int = 1
    quarantine: bool = False

    @property
    def slots(self) -> int:
        """How many jobs a process runs at once."""
        return self.threads + (self.async_jobs or self.threads)

    def for_quarantine(self) -> Self:
        """A process that runs suspects one at a time, so that a crash has one possible cause."""
        return replace(self, quarantine=True, threads=1, async_jobs=1, burst=True)

    def __str__(self) -> str:
        queues = ", ".join(map(repr, self.queues)) or "all"
        return f"queues: {queues}; processes: {self.processes}; threads: {self.threads}"
