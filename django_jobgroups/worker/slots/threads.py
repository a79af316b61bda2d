"""The slots that are threads, and interrupting a job there."""

import ctypes
import linecache
import re
import sys
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

from django_jobgroups.compat import forget_running_loop
from django_jobgroups.compat import worker as compat
from django_jobgroups.db.local_settings import answer_seconds
from django_jobgroups.execution.attempt import run_on_this_thread
from django_jobgroups.execution.host import TimeIsUp
from django_jobgroups.execution.outcomes import Outcome
from django_jobgroups.execution.runner import ThreadRunner
from django_jobgroups.job.rows import Claim
from django_jobgroups.utils.awaiting import is_on_a_loop
from django_jobgroups.utils.logs import logger
from django_jobgroups.worker.background import start_essential_thread
from django_jobgroups.worker.connections.lending import ReusedConnections
from django_jobgroups.worker.connections.own import WATCH_EVERY_SECONDS, cut
from django_jobgroups.worker.shared_state import SharedState
from django_jobgroups.worker.slots.base import (
    AFTERMATH_SECONDS,
    Reporter,
    Services,
    Slot,
    SlotPool,
    SlotTimer,
    this_thread,
)

TAKES_A_LOCK = re.compile(r"^\s*with\s|\.acquire\(")


class ThreadTimer(SlotTimer):
    """Interrupts a job by injecting an exception. Create it in the thread that it serves."""

    # An injected exception can land anywhere, such as between a lock's acquire() and its try.
    has_tainted_process = False

    def __init__(self, shared: SharedState, slot: int) -> None:
        super().__init__(shared, slot)
        self._thread_id = ctypes.c_ulong(threading.get_ident())
        self._lock = threading.Lock()

    def disarm(self) -> None:
        if not (self.is_armed or self.has_expired):
            return
        with self._lock:
            if self.is_armed:
                self.is_armed = False
                self._deadlines[self._slot] += AFTERMATH_SECONDS
            else:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(self._thread_id, None)
                self.extend()
                compat.release_logging_locks()

    def while_armed(self, job_id: int, action: Callable[[], None]) -> None:
        """From the watchdog's thread, act on the job's work, and never on what follows it."""
        with self._lock:
            if self.is_armed and self.job_id == job_id:
                action()

    def interrupt_if_overdue(self) -> bool:
        """From the watchdog's thread, interrupt the job if its time is up. True if it was."""
        if not self.is_overdue() or not self._lock.acquire(blocking=False):
            return False
        try:
            if not self.is_overdue():
                return False
            self.has_expired = True
            self.is_armed = False
            if not (self.bridge and self.bridge.cancel_step()):
                self.has_tainted_process = True
                exception = ctypes.py_object(TimeIsUp)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(self._thread_id, exception)
            return True
        finally:
            self._lock.release()


class ThreadState:
    """What a job can leave in its thread to break later jobs. Create it in a new thread."""

    def __init__(self) -> None:
        self._hooks = sys.gettrace(), sys.getprofile()

    def is_spoiled(self) -> bool:
        """Whether a loop or a tracer was left running, as by Playwright or a debugger."""
        return is_on_a_loop() or self._hooks != (sys.gettrace(), sys.getprofile())


class LockWait:
    """Tells a thread that waits for a lock from one that sleeps, reads or computes.

    Python does not say what a thread waits for, so this goes by the line at which it stands. Create
    it in the thread to be watched.
    """

    def __init__(self) -> None:
        self._thread_id = threading.get_ident()
        self._place: tuple[int, int] | None = None
        self._looks = 0

    def is_long(self) -> bool:
        """Called at each of the watchdog's ticks."""
        if not (frame := compat.frame_of(self._thread_id)):
            return False
        place = id(frame), frame.f_lasti
        self._looks = self._looks + 1 if place == self._place else 0
        self._place = place
        path = frame.f_code.co_filename
        # In threading.py it waits for an event, a queue or a future.
        if self._looks * WATCH_EVERY_SECONDS < answer_seconds() or path == threading.__file__:
            return False
        return bool(TAKES_A_LOCK.search(linecache.getline(path, frame.f_lineno)))


class ThreadSlot(Slot):
    """A slot that is a thread. Create it in that thread."""

    connections: ReusedConnections
    timer: ThreadTimer

    def __init__(self, number: int, services: Services) -> None:
        super().__init__(services)
        self.connections = ReusedConnections(services.connections)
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
        if self.subprocesses.any_were_started:
            self._clear_subprocesses(outcome)
        if self.connections.may_be_in_use:
            self._clear_connections(claim)
        self.timer.vacate()
        return outcome

    def watch(self, database_is_in_doubt: bool) -> None:
        bridge = self.timer.bridge
        if self.timer.interrupt_if_overdue():
            self.connections.cancel_queries()
            if bridge:
                bridge.cancel_queries()
            self.subprocesses.kill()
        elif self.timer.is_stuck():
            if bridge:
                bridge.abandon(cut)
            self.connections.cut()  # The jobs beside it may be waiting for its locks.
        elif claim := self._is_to_be_stopped():
            self.timer.while_armed(claim.id, partial(self._stop, claim))
        elif database_is_in_doubt:
            self.connections.give_up_if_unacknowledged()

    def _stop(self, claim: Claim) -> None:
        """Stop a cancelled job at its query, await or subprocess. No exception is injected."""
        if (bridge := self.timer.bridge) and bridge.cancel_step():
            claim.notes.was_told_to_stop = True
            bridge.cancel_queries()
        self.connections.stop_at_query(claim)
        if self.subprocesses.are_running():
            claim.notes.was_told_to_stop = True
            self.subprocesses.kill()

    def _give_up_thread(self, claim: Claim) -> None:
        message = "Job %d %r left an event loop or a tracer running, so its thread is replaced."
        logger.warning(message, claim.id, claim.name)
        self.is_spoiled = True
        forget_running_loop()
        self.subprocesses.kill()  # Such as a browser, which only this thread could have closed.

    def _clear_connections(self, claim: Claim) -> None:
        if self.connections.roll_back_to(self.connections.baseline):
            logger.error("Rolled back a transaction that a hook of job %d left open.", claim.id)
        self.was_refused_a_connection = self.connections.were_refused()
        self.connections.release()


class ThreadPool(SlotPool):
    def __init__(self, size: int, report: Reporter) -> None:
        super().__init__(size, report)
        self.waiting_for_lock: set[int] = set()  # For one that a stuck job may have.
        self._slots: dict[int, ThreadSlot] = {}
        self._without_connection: set[int] = set()

    def start(self, services: Services) -> None:
        for number in range(self._size):
            self._start(number, services)

    def in_service(self) -> int:
        return self._size - len(self._without_connection)

    def submit(self, claims: Sequence[Claim]) -> None:
        self.inbox.put(claims)

    def watch(self, database_is_in_doubt: bool) -> None:
        """From the watchdog's thread, enforce timeouts and cancels."""
        slots = list(self._slots.values())
        self._watch(slots, database_is_in_doubt)
        suspects = [slot for slot in slots if self.stuck and slot.lock_wait.is_long()]
        self.waiting_for_lock = {slot.timer.job_id for slot in suspects}

    def _start(self, number: int, services: Services) -> None:
        start_essential_thread(f"job-{number + 1}", partial(self._work, number, services))

    def _work(self, number: int, services: Services) -> None:
        slot = self._slots[number] = ThreadSlot(number, services)
        while not slot.is_spoiled:
            claim = self.inbox.claims.get()
            started_at = time.monotonic()
            outcome = slot.run(claim, started_at)
            if slot.timer.has_tainted_process:
                self.is_tainted = True
            if slot.was_refused_a_connection:
                self._without_connection.add(number)
            self._report((claim, outcome, time.monotonic() - started_at))
            if slot.was_refused_a_connection:
                self._wait_for_connection(number, slot)
        self._start(number, services)

    def _wait_for_connection(self, number: int, slot: ThreadSlot) -> None:
        """Leave the jobs to threads and workers that have one."""
        while not slot.connections.can_connect():
            time.sleep(0.5)
        slot.was_refused_a_connection = False
        self._without_connection.remove(number)
        self._report(None)
