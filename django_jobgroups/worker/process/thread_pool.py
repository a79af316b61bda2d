"""The threads that run jobs, and nothing else."""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from django_jobgroups.execution.outcomes import Outcome
from django_jobgroups.store.sessions import Access
from django_jobgroups.store.types import Claim
from django_jobgroups.worker.background import start_essential_thread
from django_jobgroups.worker.process.pool import ConnectionPool
from django_jobgroups.worker.process.requests import Requests
from django_jobgroups.worker.process.slot import Slot
from django_jobgroups.worker.shared_state import SharedState

# A claim, how it ended, and the seconds that took.
Finished = tuple[Claim, Outcome, float]


class ThreadPool:
    def __init__(self, count: int, shared: SharedState, connections: ConnectionPool) -> None:
        self.requests = Requests(self.nudge)
        # Whether a timeout has left the process in a state that cannot be trusted.
        self.are_tainted = False
        self._count = count
        self._shared = shared
        self._connections = connections
        self._slots: list[Slot] = []
        self._without_connection: set[int] = set()
        self._inbox: SimpleQueue[Claim] = SimpleQueue()
        self._outbox: SimpleQueue[Finished | None] = SimpleQueue()
        self._submitted = 0
        self._batches: deque[tuple[int, float]] = deque()  # The count after each, and its time.

    def start(self, access: Access) -> None:
        for number in range(self._count):
            start_essential_thread(f"job-{number + 1}", partial(self._work, number, access))

    def in_service(self) -> int:
        return self._count - len(self._without_connection)

    def submit(self, claims: Sequence[Claim]) -> None:
        self._submitted += len(claims)
        self._batches.append((self._submitted, time.monotonic()))
        for claim in claims:
            self._inbox.put(claim)

    def unstarted(self) -> int:
        return self._inbox.qsize()

    def waiting_since(self) -> float:
        """When the oldest claim that has not started was submitted; infinity if there is none."""
        taken = self._submitted - self._inbox.qsize()
        while self._batches and self._batches[0][0] <= taken:
            self._batches.popleft()
        return self._batches[0][1] if self._batches else float("inf")

    def are_well_supplied(self) -> bool:
        """Whether each has its next job waiting, and most of what they were given is yet to do."""
        return self._inbox.qsize() >= max(self._count, 2 * self._outbox.qsize())

    def take_back_unstarted(self) -> list[Claim]:
        claims = []
        with suppress(Empty):
            while True:
                claims.append(self._inbox.get_nowait())
        return claims

    def collect(self, timeout: float) -> list[Finished]:
        """Wait for a finished job or a ``nudge()``, and return all that have finished."""
        try:
            items = [self._outbox.get(timeout=max(0, timeout))]
        except Empty:
            return []
        items += [self._outbox.get() for _ in range(self._outbox.qsize())]
        return [item for item in items if item]

    def nudge(self) -> None:
        self._outbox.put(None)

    def watch(self, database_is_in_doubt: bool) -> None:
        """Called from the watchdog's thread."""
        for slot in self._slots:
            slot.watch(database_is_in_doubt)
            if slot.timer.is_stuck():
                self.are_tainted = True
        self._shared.status.has_no_thread = not self.in_service()
        # In a shortage of connections, the process's own loops come first.
        self._connections.close_idle(at_once=database_is_in_doubt)

    def _work(self, number: int, access: Access) -> None:
        slot = Slot(number, self._shared, self._connections, self.requests, access)
        self._slots.append(slot)
        while True:
            claim = self._inbox.get()
            started_at = time.monotonic()
            outcome = slot.run(claim, started_at)
            if slot.timer.has_tainted_process:
                self.are_tainted = True
            if slot.was_refused_a_connection:
                self._without_connection.add(number)
            self._outbox.put((claim, outcome, time.monotonic() - started_at))
            if slot.was_refused_a_connection:
                self._wait_for_connection(number, slot)

    def _wait_for_connection(self, number: int, slot: Slot) -> None:
        """Leave the jobs to threads and workers that have one."""
        while not slot.connections.can_connect():
            time.sleep(0.5)
        slot.was_refused_a_connection = False
        self._without_connection.remove(number)
        self.nudge()
