"""What a measure works with: a contender on an empty database, its workers and the tally."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
import psycopg

from benchmarks.contenders import Contender
from benchmarks.tally import CAPACITY, Tally

PATIENCE_SECONDS = 120


class TrialFailed(Exception):
    """The jobs did not run as they should, so the trial's timings mean nothing."""


@dataclass
class Trial:
    contender: Contender
    database: psycopg.Connection[Any]
    tally: Tally
    server_log: Path
    scale: float
    is_baseline: bool
    cleanup: ExitStack
    workers: list[subprocess.Popen[bytes]] = field(default_factory=list)
    _taken: int = 0
    _required: list[range] = field(default_factory=list)

    def scaled(self, size: int, minimum: int = 1) -> int:
        return max(minimum, round(size * self.scale))

    def numbers(self, count: int, *, must_run: bool = True) -> range:
        """Numbers for new jobs. `check` holds each to one run, or to at most one."""
        numbers = range(self._taken, self._taken + count)
        if numbers.stop > CAPACITY:
            raise TrialFailed(f"The tally has room for {CAPACITY:,} jobs.")
        self._taken = numbers.stop
        if must_run:
            self._required.append(numbers)
        return numbers

    def start_worker(self, *flags: str) -> None:
        command = [sys.executable, "-m", *self.contender.worker_command, *flags]
        self.workers.append(subprocess.Popen(command))

    def start_idle_workers(self, count: int = 1, *flags: str) -> None:
        """Start workers and see a job through, so that start-up precedes what is timed."""
        for _ in range(count):
            self.start_worker(*flags)
        self.wait_until(lambda: self.contender.workers_are_up(count))
        warm_up = self.numbers(1)
        self.contender.enqueue_many(warm_up)
        self.wait_for_commit(warm_up)

    def worker_processes(self) -> list[psutil.Process]:
        parents = [psutil.Process(worker.pid) for worker in self.workers]
        return parents + [child for parent in parents for child in parent.children(recursive=True)]

    def stop_workers(self) -> None:
        for worker in self.workers:
            worker.terminate()
        while self.workers:
            worker = self.workers.pop()
            try:
                worker.wait(PATIENCE_SECONDS)
            finally:
                worker.kill()

    def wait_until(self, condition: Callable[[], object], interval: float = 0.002) -> float:
        """Poll, and return when the successful look began: a query sees that moment's commits."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (now := time.monotonic()) < deadline:
            if condition():
                return now
            if any(worker.poll() is not None for worker in self.workers):
                raise TrialFailed("A worker exited.")
            time.sleep(interval)
        raise TrialFailed(f"Still waiting after {PATIENCE_SECONDS} s.")

    def wait_for_runs(self, numbers: range) -> None:
        """Wait until the jobs have run, without a query that would compete with the workers."""
        while (number := self.tally.first_not_run(numbers)) is not None:
            numbers = range(number, numbers.stop)
            self.wait_until(lambda: self.tally.runs[number])

    def wait_for_any(self, count: int, numbers: range) -> None:
        """Wait until so many of the jobs have run, for those that do not run in order."""
        self.wait_until(lambda: self.tally.count_run(numbers) >= count, interval=0.02)

    def wait_for_commit(self, numbers: range) -> float:
        """Wait until the jobs have run and the last finish is committed, and return when."""
        self.wait_for_runs(numbers)
        return self.wait_until(self.contender.finished)

    def drain(self, numbers: range) -> float:
        """Run a worker on enqueued jobs. Return jobs a second, from first start to last commit."""
        self.contender.prepare_to_drain()
        self.start_worker()
        end = self.wait_for_commit(numbers)
        self.stop_workers()
        return len(numbers) / (end - min(self.tally.start_times(numbers)))

    def check(self) -> None:
        runs = self.tally.runs[: self._taken]
        if repeated := len(runs) - runs.count(0) - runs.count(1):
            raise TrialFailed(f"{repeated:,} jobs ran more than once.")
        if lost := sum(runs.count(0, numbers.start, numbers.stop) for numbers in self._required):
            raise TrialFailed(f"{lost:,} jobs never ran.")
