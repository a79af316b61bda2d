"""Interrupting a job thread whose job has run out of time."""

import ctypes
import threading
import time

from django_jobgroups import compat
from django_jobgroups.execution.host import TimeIsUp, Timer
from django_jobgroups.worker.shared_state import STUCK_AFTER_SECONDS, SharedState

# The least time for what comes before an attempt and after its outcome, however short the timeout.
AFTERMATH_SECONDS = 30.0


class ThreadTimer(Timer):
    """Create it in the thread that it serves."""

    # An injected exception can land anywhere, such as between a lock's acquire() and its try.
    has_tainted_process = False

    def __init__(self, shared: SharedState, slot: int) -> None:
        self._job_ids, self._deadlines, self._slot = shared.job_ids, shared.deadlines, slot
        self._thread_id = ctypes.c_ulong(threading.get_ident())
        self._is_armed = False
        self._lock = threading.Lock()

    def occupy(self, job_id: int, now: float) -> None:
        self._deadlines[self._slot] = now + AFTERMATH_SECONDS
        self._job_ids[self._slot] = job_id
        self.has_expired = False

    def vacate(self) -> None:
        self._job_ids[self._slot] = 0
        self.bridge = None

    def arm(self, seconds: float) -> None:
        self._deadlines[self._slot] = time.monotonic() + seconds
        self._is_armed = True

    def disarm(self) -> None:
        if not (self._is_armed or self.has_expired):
            return
        with self._lock:
            if self._is_armed:
                self._is_armed = False
                self._deadlines[self._slot] += AFTERMATH_SECONDS
            elif self.has_expired:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(self._thread_id, None)
                self.extend()
                compat.release_logging_locks()

    def extend(self, seconds: float = 0) -> None:
        if not self._is_armed:
            deadline = time.monotonic() + max(seconds, AFTERMATH_SECONDS)
            self._deadlines[self._slot] = max(deadline, self._deadlines[self._slot])

    def interrupt_if_overdue(self) -> bool:
        """Called from the watchdog's thread, like the next."""
        if not self._is_armed or not self._lock.acquire(blocking=False):
            return False
        try:
            if not self._is_armed or time.monotonic() < self._deadlines[self._slot]:
                return False
            self.has_expired = True
            self._is_armed = False
            if not (self.bridge and self.bridge.cancel_step()):
                self.has_tainted_process = True
                exception = ctypes.py_object(TimeIsUp)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(self._thread_id, exception)
            return True
        finally:
            self._lock.release()

    def is_stuck(self) -> bool:
        limit = time.monotonic() - STUCK_AFTER_SECONDS
        return bool(self._job_ids[self._slot] and self._deadlines[self._slot] < limit)
