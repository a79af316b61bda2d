"""Interrupting a job that has run out of time. The supervisor sees each slot's deadline too."""

import asyncio
import ctypes
import threading
import time
from collections.abc import Callable

from django_jobgroups.compat import worker as compat
from django_jobgroups.execution.host import TimeIsUp, Timer
from django_jobgroups.worker.shared_state import STUCK_AFTER_SECONDS, SharedState

# The least time for what comes before an attempt and after its outcome, however short the timeout.
AFTERMATH_SECONDS = 30.0


class SlotTimer(Timer):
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


class ThreadTimer(SlotTimer):
    """Create it in the thread that it serves."""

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
        """Called from the watchdog's thread."""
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


class TaskTimer(SlotTimer):
    task: "asyncio.Task[None]"

    _is_cancelling = _cancel_is_news = _has_cancelled = False

    def disarm(self) -> None:
        if self.is_armed:
            # A job that blocks the loop past its timeout returns before any cancel can reach it.
            self.has_expired = self.is_overdue()
            self.is_armed = False
            self._deadlines[self._slot] += AFTERMATH_SECONDS
            if self.has_expired:
                self.extend()
        elif self.has_expired:
            self.extend()
        if self._has_cancelled:
            self._has_cancelled = False
            self.task.uncancel()

    def cancel_task(self) -> None:
        self._has_cancelled = self._cancel_is_news = True
        self.task.cancel()

    def vacate(self) -> None:
        self._cancel_is_news = False
        super().vacate()

    def cancel_soon(self) -> None:
        """Called from the watchdog's thread, like the next."""
        if not self._is_cancelling:
            self._is_cancelling = True
            self.task.get_loop().call_soon_threadsafe(self._cancel_if_overdue)

    def has_just_cancelled(self) -> bool:
        is_news, self._cancel_is_news = self._cancel_is_news, False
        return is_news

    def _cancel_if_overdue(self) -> None:
        self._is_cancelling = False
        if self.is_overdue():
            self.is_armed, self.has_expired = False, True
            self.cancel_task()
