"""A slot that is a thread."""

from functools import partial

from django_jobgroups.compat.worker import forget_running_loop
from django_jobgroups.execution.attempt import run_on_this_thread
from django_jobgroups.execution.outcomes import Outcome
from django_jobgroups.execution.runner import ThreadRunner
from django_jobgroups.execution.thread_state import ThreadState
from django_jobgroups.store.types import Claim
from django_jobgroups.utils.logs import logger
from django_jobgroups.worker.process.lock_wait import LockWait
from django_jobgroups.worker.process.sessions import PooledConnections
from django_jobgroups.worker.process.slot import Services, Slot, this_thread
from django_jobgroups.worker.process.timer import ThreadTimer


class ThreadSlot(Slot):
    """Create it in the thread that it serves."""

    connections: PooledConnections
    timer: ThreadTimer

    def __init__(self, number: int, services: Services) -> None:
        super().__init__(services)
        self.connections = PooledConnections(services.connections)
        self.timer = ThreadTimer(services.shared, number)
        self.connections.is_working = lambda: self.timer.is_armed
        self.lock_wait = LockWait()
        self.was_refused_a_connection = self.is_spoiled = False
        self._thread = ThreadState()
        this_thread.slot = self
        self._runner = ThreadRunner(self)

    def run(self, claim: Claim, now: float) -> Outcome:
        self.claim = claim
        self.timer.occupy(claim.id, now)
        try:
            outcome, _ = run_on_this_thread(claim, self._runner)
        except BaseException as error:
            outcome = self._after_own_error(claim, error)
        self.claim = None
        if self._thread.is_spoiled():
            self._give_up_thread(claim)
        if self.programs.any_were_started:
            self._clear_programs(outcome)
        if self.connections.may_be_in_use:
            self._clear_connections(claim)
        self.timer.vacate()
        return outcome

    def watch(self, database_is_in_doubt: bool) -> None:
        if self.timer.interrupt_if_overdue():
            self.connections.cancel_queries()
            self.programs.kill()
        elif self.timer.is_stuck():
            self.connections.cut()  # The jobs beside it may be waiting for its locks.
        elif claim := self._is_to_be_stopped():
            self.timer.while_armed(claim.id, partial(self._stop, claim))
        elif database_is_in_doubt:
            self.connections.give_up_if_unacknowledged()

    def _stop(self, claim: Claim) -> None:
        """No exception is injected, so plain Python runs on and the process stays sound."""
        if self.timer.bridge and self.timer.bridge.cancel_step():
            claim.was_told_to_stop = True
        self.connections.stop_at_query(claim)
        if self.programs.are_running():
            claim.was_told_to_stop = True
            self.programs.kill()

    def _give_up_thread(self, claim: Claim) -> None:
        message = "Job %d %r left an event loop or a tracer running, so its thread is replaced."
        logger.warning(message, claim.id, claim.name)
        self.is_spoiled = True
        forget_running_loop()
        self.programs.kill()  # Such as a browser, which only this thread could have closed.

    def _clear_connections(self, claim: Claim) -> None:
        if self.connections.roll_back_to(self.connections.baseline):
            logger.error("Rolled back a transaction that a hook of job %d left open.", claim.id)
        self.was_refused_a_connection = self.connections.were_refused()
        self.connections.release()
