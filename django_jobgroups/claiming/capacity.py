"""A process's room for jobs. Threads and tasks on the event loop are counted apart."""

from django_jobgroups.claiming.prefetch import Prefetch


class Capacity:
    def __init__(self, threads: Prefetch, tasks: Prefetch | None = None) -> None:
        self.threads = threads
        self.tasks = tasks or Prefetch(0)
        self.task_names: set[str] = set()  # Of the classes that run on the event loop.

    def for_job(self, name: str) -> Prefetch:
        return self.tasks if name in self.task_names else self.threads

    def with_room(self) -> list[Prefetch]:
        in_use = (self.threads, self.tasks) if self.task_names else (self.threads,)
        return [prefetch for prefetch in in_use if prefetch.room() >= 1]

    def share_of(self, name: str) -> float:
        """How much of its kind of slots one job of this class takes up."""
        prefetch = self.for_job(name)
        return prefetch.weight(name) / max(1, prefetch.slots)

    def allow_for_latency(self, seconds: float) -> None:
        self.threads.latency = self.tasks.latency = seconds
