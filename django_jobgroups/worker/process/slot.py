"""The place of one running job in a process: what it lends to each attempt, on a thread or not."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import TypeVar, cast

from django_jobgroups.context import running_job
from django_jobgroups.execution.host import Host
from django_jobgroups.execution.outcomes import (
    Cancelled,
    ErrorReport,
    Failed,
    Lost,
    Outcome,
    Released,
)
from django_jobgroups.store.jobs import running
from django_jobgroups.store.jobs.running import Query
from django_jobgroups.store.sessions import Access
from django_jobgroups.store.types import Claim
from django_jobgroups.utils.awaiting import Captured, release
from django_jobgroups.utils.logs import logger
from django_jobgroups.worker.process.connection_pool import ConnectionPool
from django_jobgroups.worker.process.requests import Requests
from django_jobgroups.worker.process.timer import SlotTimer
from django_jobgroups.worker.programs import Programs
from django_jobgroups.worker.shared_state import Command, SharedState

T = TypeVar("T")

# A claim, how it ended, and the seconds that took.
Finished = tuple[Claim, Outcome, float]

this_thread = threading.local()


@dataclass
class Services:
    """What a process's slots share."""

    shared: SharedState
    connections: ConnectionPool
    requests: Requests
    access: Access
    reporting: dict[int, Claim]


class Slot(Host):
    timer: SlotTimer
    claim: Claim | None = None

    def __init__(self, services: Services) -> None:
        self.access = services.access
        self.programs = Programs()
        self._status = services.shared.status
        self._requests = services.requests
        self._reporting = services.reporting

    def watch(self, database_is_in_doubt: bool) -> None:
        """Called from the watchdog's thread."""
        raise NotImplementedError

    def is_stopping(self) -> bool:
        return bool(self._status.command >= Command.STOP)

    def may_be_presumed_dead(self) -> bool:
        return bool(time.monotonic() > self._status.lease_ends_at)

    def ask(self, query: Query[T], claim: Claim) -> T:
        answers: SimpleQueue[Captured] = SimpleQueue()
        self._requests.put(query, claim, answers.put)
        while True:
            try:
                # A timeout reaches a thread only between waits.
                return cast(T, release(answers.get(timeout=0.1)))
            except Empty:
                self._allow_for_outage()

    def note_progress(self, claim: Claim) -> None:
        self._reporting[claim.id] = claim

    def is_cancelled(self, claim: Claim) -> bool:
        """In an outage the job goes on, as it would if it had not asked."""
        if not claim.group_id:  # The dispatcher's own looks are enough.
            return False
        answers: SimpleQueue[Captured] = SimpleQueue()
        if not any(self._status.is_cut_off):
            self._requests.put(running.is_cancelled, claim, answers.put)
            with suppress(Empty):
                return bool(release(answers.get(timeout=1)))
        return False

    def _is_to_be_stopped(self) -> Claim | None:
        claim = self.claim
        return claim if claim and claim.is_cancelled and not claim.was_told_to_stop else None

    def _allow_for_outage(self) -> None:
        if any(self._status.is_cut_off):
            self.timer.extend()

    def _after_own_error(self, claim: Claim, error: BaseException) -> Outcome:
        logger.exception("Job %d failed, and broke the handling of its error.", claim.id)
        return Failed(ErrorReport.of(error))

    def _clear_programs(self, outcome: Outcome) -> None:
        if self.timer.has_expired or isinstance(outcome, Released | Lost | Cancelled):
            self.programs.kill()  # They must not run on beside the job's next start.
        self.programs = Programs()


def note_program(pid: int) -> None:
    """A greenlet, as Playwright's, has variables of its own, so a job thread's slot counts too."""
    context = running_job.get()
    if isinstance(slot := context._host if context else getattr(this_thread, "slot", None), Slot):
        slot.programs.add(pid)
