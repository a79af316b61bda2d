"""How many jobs to claim: only what the slots can start within moments.

Each claimed job weighs a share of a slot: nearly 1 if its class is slow or new, and a tiny
fraction if it is quick. The claimed jobs together may weigh as much as there are slots.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

from django_jobgroups.job.rows import Claim

LOOKAHEAD_SECONDS = 0.015
# For jobs this quick, a claim costs more than the wait does.
QUICK_SECONDS, QUICK_LOOKAHEAD_SECONDS = 0.01, 0.04
# Claims that wait much longer would be handed back.
LONGEST_LOOKAHEAD_SECONDS = 0.08
MAX_BATCH = 1000
NEAR_SECONDS = 0.001


class Prefetch:
    def __init__(self, slots: int) -> None:
        self.slots = slots
        self.latency = 0.0  # Of a round trip to the database.
        self._lightest = min(1, slots / (2 * MAX_BATCH))
        self._totals: dict[str, tuple[float, float]] = {}  # Of each class: seconds and runs.
        self._claimed: Counter[str] = Counter()

    def weight(self, name: str) -> float:
        if name not in self._totals:
            return 1
        total, count = self._totals[name]
        seconds = total / count
        nearby = QUICK_LOOKAHEAD_SECONDS if seconds < QUICK_SECONDS else LOOKAHEAD_SECONDS
        lookahead = min(nearby + self.latency, LONGEST_LOOKAHEAD_SECONDS)
        return max(self._lightest, seconds / (seconds + lookahead))

    def room(self) -> float:
        return self.slots - sum(n * self.weight(name) for name, n in self._claimed.items())

    def reserve(self, finished: int) -> float:
        """How many jobs keep the slots busy during a claim, when so many have ended since the last.

        A claim of few jobs from a near database is short, and mostly a fixed cost.
        """
        is_short = self.latency < NEAR_SECONDS and self.claimed() < MAX_BATCH / 2
        return max(self.slots, finished / 4 if is_short else finished, 1)

    def claimed(self) -> int:
        return self._claimed.total()

    def add(self, claims: Iterable[Claim]) -> None:
        self._claimed.update([claim.name for claim in claims])

    def remove(self, claims: Iterable[Claim]) -> None:
        self._claimed -= Counter([claim.name for claim in claims])

    def learn(self, runs: Iterable[tuple[str, float]]) -> None:
        """Take in run times. Each time, what was known of a class counts half as much."""
        samples = defaultdict(list)
        for name, seconds in runs:
            samples[name].append(seconds)
        for name, times in samples.items():
            seconds, count = self._totals.get(name, (0, 0))
            self._totals[name] = (seconds / 2 + sum(times), count / 2 + len(times))

    def distrust_claimed(self) -> None:
        """The jobs that occupy the threads are slower than their classes used to be."""
        for name in self._claimed:
            self._totals.pop(name, None)


class Capacity:
    """A process's room for jobs. Threads and slots on the event loop are counted apart."""

    def __init__(self, threads: Prefetch, aio: Prefetch | None = None) -> None:
        self.threads = threads
        self.aio = aio or Prefetch(0)
        self.async_names: set[str] = set()  # Of the classes that run on the event loop.

    def for_job(self, name: str) -> Prefetch:
        return self.aio if name in self.async_names else self.threads

    def with_room(self) -> list[Prefetch]:
        in_use = (self.threads, self.aio) if self.async_names else (self.threads,)
        return [prefetch for prefetch in in_use if prefetch.room() >= 1]

    def share_of(self, name: str) -> float:
        """How much of its kind of slots one job of this class takes up."""
        prefetch = self.for_job(name)
        return prefetch.weight(name) / max(1, prefetch.slots)

    def allow_for_latency(self, seconds: float) -> None:
        self.threads.latency = self.aio.latency = seconds
