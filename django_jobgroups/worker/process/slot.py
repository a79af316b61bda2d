"""One job thread's place in a process: what it lends to each attempt, and clears up after it."""

import time
from queue import Empty, SimpleQueue
from typing import TypeVar

from django_jobgroups.context import running_job
from django_jobgroups.execution.attempt import run_on_this_thread
from django_jobgroups.execution.host import Host
from django_jobgroups.execution.outcomes import (
    UNSTARTED,
    ErrorReport,
    Failed,
    Lost,
    Outcome,
    Released,
)
from django_jobgroups.execution.runner import ThreadRunner
from django_jobgroups.store.jobs import running
from django_jobgroups.store.jobs.running import Query
from django_jobgroups.store.sessions import Access
from django_jobgroups.store.types import Claim
from django_jobgroups.utils.logs import logger
from django_jobgroups.worker.process.pool import ConnectionPool
from django_jobgroups.worker.process.requests import Requests
from django_jobgroups.worker.process.sessions import PooledConnections
from django_jobgroups.worker.process.timer import ThreadTimer
from django_jobgroups.worker.programs import Programs
from django_jobgroups.worker.shared_state import Command, SharedState

T = TypeVar("T")


class Slot(Host):
    """Create it in the thread that it serves."""

    connections: PooledConnections
    timer: ThreadTimer

    def __init__(
        self,
        number: int,
        shared: SharedState,
        pool: ConnectionPool,
        requests: Requests,
        access: Access,
    ) -> None:
        self.connections = PooledConnections(pool)
        self.timer = ThreadTimer(shared, number)
        self.access = access
        self.programs = Programs()
        self.was_refused_a_connection = False
        self._status = shared.status
        self._requests = requests
        self._runner = ThreadRunner(self)

    def run(self, claim: Claim, now: float) -> Outcome:
        self.timer.occupy(claim.id, now)
        try:
            # Since an old claim was made, its group may have been blocked or its worker reaped.
            if now < claim.start_by or self.ask(running.may_still_start, claim):
                outcome, _ = run_on_this_thread(claim, self._runner)
            else:
                outcome = UNSTARTED
        except BaseException as error:
            logger.exception("Job %d failed, and broke the handling of its error.", claim.id)
            outcome = Failed(ErrorReport.of(error))
        if self.programs.any_were_started:
            self._clear_programs(outcome)
        if self.connections.may_be_in_use:
            self._clear_connections(claim)
        self.timer.vacate()
        return outcome

    def is_stopping(self) -> bool:
        return bool(self._status.command >= Command.STOP)

    def may_be_presumed_dead(self) -> bool:
        return bool(time.monotonic() > self._status.lease_ends_at)

    def ask(self, query: Query[T], claim: Claim) -> T:
        answers: SimpleQueue[T] = SimpleQueue()
        self._requests.put(query, claim, answers.put)
        while True:
            try:
                return answers.get(timeout=0.1)  # A timeout reaches a thread only between waits.
            except Empty:
                if any(self._status.is_cut_off):
                    self.timer.extend()

    def group_is_cancelled(self, claim: Claim) -> bool:
        """In an outage the job goes on, as it would if it had not asked."""
        answers: SimpleQueue[bool] = SimpleQueue()
        if not any(self._status.is_cut_off):
            self._requests.put(running.group_is_cancelled, claim, answers.put)
            try:
                return answers.get(timeout=1)
            except Empty:
                pass
        return False

    def watch(self, database_is_in_doubt: bool) -> None:
        """Called from the watchdog's thread."""
        if self.timer.interrupt_if_overdue():
            self.connections.cancel_queries()
            self.programs.kill()
        elif self.timer.is_stuck():
            self.connections.cut()  # The jobs beside it may be waiting for its locks.
        elif database_is_in_doubt:
            self.connections.give_up_if_unacknowledged()

    def _clear_programs(self, outcome: Outcome) -> None:
        if self.timer.has_expired or isinstance(outcome, Released | Lost):
            self.programs.kill()  # They must not run on beside the job's next start.
        self.programs = Programs()

    def _clear_connections(self, claim: Claim) -> None:
        if self.connections.roll_back_to(self.connections.baseline):
            logger.error("Rolled back a transaction that a hook of job %d left open.", claim.id)
        self.was_refused_a_connection = self.connections.were_refused()
        self.connections.release()


def note_program(pid: int) -> None:
    if (context := running_job.get()) and isinstance(context._host, Slot):
        context._host.programs.add(pid)
