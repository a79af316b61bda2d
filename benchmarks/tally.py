"""What every contender's jobs do: note in shared memory that they ran, and when.

That takes a fraction of a microsecond and no system call, so it does not drown a no-op job.
Times are `time.monotonic()`, which the processes of one machine share.
"""

import mmap
import os
import time
from functools import cache
from pathlib import Path

CAPACITY = 4_000_000


class Tally:
    """A run count, a start time and an end time for each job number."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("a+b") as file:
            file.truncate(17 * CAPACITY)
            self.runs = mmap.mmap(file.fileno(), 0)
        times = memoryview(self.runs)[CAPACITY:].cast("d")
        self.starts = times[:CAPACITY]
        self.ends = times[CAPACITY:]

    def first_not_run(self, numbers: range) -> int | None:
        number = self.runs.find(b"\0", numbers.start, numbers.stop)
        return None if number == -1 else number

    def count_run(self, numbers: range) -> int:
        return len(numbers) - self.runs[numbers.start : numbers.stop].count(0)

    def start_times(self, numbers: range) -> list[float]:
        """When those of the jobs that have run started, in the order of their numbers."""
        return [start for start in self.starts[numbers.start : numbers.stop] if start]

    def busy_threads(self, numbers: range) -> float:
        """How many of these sleeping jobs ran at once, on average from first to last."""
        starts, ends = self.start_times(numbers), self.ends[numbers.start : numbers.stop]
        return (sum(ends) - sum(starts)) / (max(ends) - min(starts))


@cache
def shared() -> Tally:
    return Tally(Path(os.environ["BENCHMARK_FOLDER"], "tally"))


def no_op(number: int) -> None:
    tally = shared()
    tally.starts[number] = time.monotonic()
    tally.runs[number] += 1


def sleep(number: int, seconds: float) -> None:
    tally = shared()
    tally.starts[number] = time.monotonic()
    time.sleep(seconds)
    tally.ends[number] = time.monotonic()
    tally.runs[number] += 1
