"""The threads that run jobs, and nothing else."""

import logging
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from django import db

from django_jobgroups.store import running
from django_jobgroups.store.claim import Claim
from django_jobgroups.worker.attempt import Attempt
from django_jobgroups.worker.background import start_essential_thread
from django_jobgroups.worker.board import Board
from django_jobgroups.worker.connections import reconnect_later
from django_jobgroups.worker.outcomes import Outcome, Plain
from django_jobgroups.worker.station import Station

logger = logging.getLogger("django_jobgroups")

# A claim, how it ended, and the seconds that took.
Finished = tuple[Claim, Outcome, float]


class JobThreads:
    def __init__(self, count: int, board: Board) -> None:
        self.stations: list[Station] = []
        self._count = count
        self._board = board
        self._inbox: SimpleQueue[Claim] = SimpleQueue()
        self._outbox: SimpleQueue[Finished | None] = SimpleQueue()
        self._submitted = 0
        self._batches: deque[tuple[int, float]] = deque()  # The count after each, and its time.

    def start(self) -> None:
        for slot in range(self._count):
            start_essential_thread(f"job-{slot + 1}", partial(self._work, slot))

    def submit(self, claims: Sequence[Claim]) -> None:
        self._submitted += len(claims)
        self._batches.append((self._submitted, time.monotonic()))
        for claim in claims:
            self._inbox.put(claim)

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

    def _work(self, slot: int) -> None:
        station = Station(self._board, slot)
        self.stations.append(station)
        connections = station.connections
        connections.take_over_health_checks()
        while True:
            claim = self._inbox.get()
            started_at = time.monotonic()
            if started_at < claim.start_by or _may_still_start(claim):
                outcome = Attempt(claim, station).run()
            else:
                outcome = Plain.UNSTARTED
            if connections.roll_back_to(connections.baseline):
                logger.error("Rolled back a transaction that a hook of job %d left open.", claim.id)
            connections.forget_queries()
            self._outbox.put((claim, outcome, time.monotonic() - started_at))


def _may_still_start(claim: Claim) -> bool:
    """Since an old claim was made, its group may have been blocked or its worker reaped."""
    try:
        return running.may_start(claim)
    except db.Error:
        reconnect_later()
        return False
