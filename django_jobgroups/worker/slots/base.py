"""A slot is the place of one running job in a process. This is what its two kinds share."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import TypeVar, cast

from django_jobgroups.claiming.prefetch import Prefetch
from django_jobgroups.db.sessions import RoleAndSearchPath
from django_jobgroups.execution import queries
from django_jobgroups.execution.host import Host, Timer
from django_jobgroups.execution.outcomes import (
    Cancelled,
    ErrorReport,
    Failed,
    Lost,
    Outcome,
    Released,
)
from django_jobgroups.execution.queries import ClaimQuery
from django_jobgroups.job.context import running_job
from django_jobgroups.job.rows import Claim
from django_jobgroups.utils.awaiting import Captured, release
from django_jobgroups.utils.logs import logger
from django_jobgroups.worker.connections.pool import ConnectionPool
from django_jobgroups.worker.process.serving import QueryQueue
from django_jobgroups.worker.shared_state import STUCK_AFTER_SECONDS, Command, SharedState
from django_jobgroups.worker.subprocesses import Subprocesses

# The least time for what comes before an attempt and after its outcome, however short the timeout.
AFTERMATH_SECONDS = 30.0

T = TypeVar("T")


class SlotTimer(Timer):
    """A slot's deadline, which the supervisor sees too."""

    def __init__(self, shared: SharedState, slot: int) -> None:
        self._job_ids, self._deadlines, self._slot = shared.job_ids, shared.deadlines, slot
        self.is_armed = False

    @property
    def job_id(self) -> int:
        return int(self._job_ids[self._slot])

    def occupy(self, job_id: int, now: float) -> None:
        self._deadlines[self._slot] = now + AFTERMATH_SECONDS
        self._job_ids[self._slot] = job_id
        self.has_expired = False

    def vacate(self) -> None:
        self._job_ids[self._slot] = 0

    def arm(self, seconds: float) -> None:
        self._deadlines[self._slot] = time.monotonic() + seconds
        self.is_armed = True

    def extend(self, seconds: float = 0) -> None:
        if not self.is_armed:
            deadline = time.monotonic() + max(seconds, AFTERMATH_SECONDS)
            self._deadlines[self._slot] = max(deadline, self._deadlines[self._slot])

    def is_overdue(self) -> bool:
        return self.is_armed and time.monotonic() >= self._deadlines[self._slot]

    def is_stuck(self) -> bool:
        limit = time.monotonic() - STUCK_AFTER_SECONDS
        return bool(self._job_ids[self._slot] and self._deadlines[self._slot] < limit)


# A claim, how it ended, and the seconds that took.
Finished = tuple[Claim, Outcome, float]

this_thread = threading.local()


@dataclass
class Services:
    """What a process's slots share."""

    shared: SharedState
    connections: ConnectionPool
    job_queries: QueryQueue
    role_and_path: RoleAndSearchPath
    reporting: dict[int, Claim]


class Slot(Host):
    timer: SlotTimer
    claim: Claim | None = None

    def __init__(self, services: Services) -> None:
        self.role_and_path = services.role_and_path
        self.subprocesses = Subprocesses()
        self._status = services.shared.status
        self._job_queries = services.job_queries
        self._reporting = services.reporting

    def watch(self, database_is_in_doubt: bool) -> None:
        """From the watchdog's thread, enforce the job's timeout and its cancel."""
        raise NotImplementedError

    def is_stopping(self) -> bool:
        return bool(self._status.command >= Command.STOP)

    def may_be_presumed_dead(self) -> bool:
        return bool(time.monotonic() > self._status.lease_ends_at)

    def ask(self, query: ClaimQuery[T], claim: Claim) -> T:
        answers: SimpleQueue[Captured] = SimpleQueue()
        self._job_queries.put(query, claim, answers.put)
        while True:
            try:
                # A timeout reaches a thread only between waits.
                return cast(T, release(answers.get(timeout=0.1)))
            except Empty:
                self._allow_for_outage()

    def note_progress(self, claim: Claim) -> None:
        self._reporting[claim.id] = claim

    def is_cancelled(self, claim: Claim) -> bool:
        """Whether the job's group is cancelled. In an outage the answer is no."""
        if not claim.group_id:  # The dispatcher's own looks are enough.
            return False
        answers: SimpleQueue[Captured] = SimpleQueue()
        if not any(self._status.is_cut_off):
            self._job_queries.put(queries.is_cancelled, claim, answers.put)
            with suppress(Empty):
                return bool(release(answers.get(timeout=1)))
        return False

    def _is_to_be_stopped(self) -> Claim | None:
        if (claim := self.claim) and claim.notes.is_cancelled and not claim.notes.was_told_to_stop:
            return claim
        return None

    def _allow_for_outage(self) -> None:
        if any(self._status.is_cut_off):
            self.timer.extend()

    def _after_own_error(self, claim: Claim, error: BaseException) -> Outcome:
        logger.exception("Job %d failed, and broke the handling of its error.", claim.id)
        return Failed(ErrorReport.of(error))

    def _clear_subprocesses(self, outcome: Outcome) -> None:
        if self.timer.has_expired or isinstance(outcome, Released | Lost | Cancelled):
            self.subprocesses.kill()  # They must not run on beside the job's next start.
        self.subprocesses = Subprocesses()


def note_subprocess(pid: int) -> None:
    """Give a new subprocess to the running job. In a greenlet, only the thread says which it is."""
    context = running_job.get()
    if isinstance(slot := context._host if context else getattr(this_thread, "slot", None), Slot):
        slot.subprocesses.add(pid)


class Inbox:
    """The claims that wait for a free slot."""

    def __init__(self) -> None:
        self.claims: SimpleQueue[Claim] = SimpleQueue()
        self._submitted = 0
        self._batches: deque[tuple[int, float]] = deque()  # The count after each, and its time.

    def __len__(self) -> int:
        return self.claims.qsize()

    def put(self, claims: Sequence[Claim]) -> None:
        self._submitted += len(claims)
        self._batches.append((self._submitted, time.monotonic()))
        for claim in claims:
            self.claims.put(claim)

    def waiting_since(self) -> float:
        """When the oldest claim was submitted; infinity if there is none."""
        taken = self._submitted - len(self)
        while self._batches and self._batches[0][0] <= taken:
            self._batches.popleft()
        return self._batches[0][1] if self._batches else float("inf")

    def take_all(self) -> list[Claim]:
        claims = []
        with suppress(Empty):
            while True:
                claims.append(self.claims.get_nowait())
        return claims


# None only wakes the dispatcher.
Reporter = Callable[[Finished | None], None]


class SlotPool:
    def __init__(self, size: int, report: Reporter) -> None:
        self.inbox = Inbox()
        self.prefetch = Prefetch(size)
        # Whether a timeout has left the process in a state that cannot be trusted.
        self.is_tainted = False
        self.stuck = 0
        self._size = size
        self._report = report

    def _watch(self, slots: Sequence[Slot], database_is_in_doubt: bool) -> None:
        for slot in slots:
            slot.watch(database_is_in_doubt)
        self.stuck = sum(slot.timer.is_stuck() for slot in slots)
        if self.stuck:
            self.is_tainted = True
