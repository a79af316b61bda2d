"""What a fault is made of. Faults share one thread, so they yield instead of waiting."""

import time
from collections.abc import Callable, Generator
from random import Random
from typing import NamedTuple

from example_project.localdb import Cluster
from tests.chaos import journal
from tests.chaos.fleet import Fleet, Worker
from tests.chaos.jobs import Linger, programs
from tests.chaos.relay import Relay

PATIENCE_SECONDS = 40


class Scene(NamedTuple):
    cluster: Cluster
    relay: Relay
    fleet: Fleet
    dice: Random


# A fault yields the seconds to wait before its next step.
Steps = Generator[float, None, None]
# A worker is dealt one at a time, but some reach the other workers too.
Fault = Callable[[Scene, Worker], Steps]


def until(expectation: str, condition: Callable[[], object]) -> Steps:
    """Wait for something that a sound worker brings about. To give up is a violation."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            journal.note("in vain", text=expectation)
            return
        yield 0


def start_lingering(*workers: Worker) -> Generator[float, None, list[int]]:
    """Have each worker run a job with a program, and return the jobs' ids."""
    job_ids = [Linger().enqueue(queue=worker.own_queue).pk for worker in workers]
    yield from until("a job starts its program", lambda: all(map(programs.starters, job_ids)))
    return job_ids
