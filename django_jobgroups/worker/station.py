"""What a job thread lends to each attempt: its connections and its timer."""

import ctypes
import threading
import time

from django_jobgroups.awaiting import Bridge
from django_jobgroups.worker.board import Board, Order
from django_jobgroups.worker.connections import Connections

# The time that the hooks after an outcome get at the least, however short the job's timeout.
AFTERMATH_SECONDS = 30.0


class TimeIsUp(BaseException):
    """Raised inside a job that has run out of time; ``except Exception`` must not catch it."""


class Station:
    """Create it in the thread that it serves."""

    def __init__(self, board: Board, slot: int) -> None:
        self.connections = Connections()
        self.bridge: Bridge | None = None
        self.timed_out = False
        self._board = board
        self._slot = slot
        self._thread_id = ctypes.c_ulong(threading.get_ident())
        self._armed = False
        self._lock = threading.Lock()

    def is_stopping(self) -> bool:
        return bool(self._board.status.order != Order.WORK)

    def occupy(self, job_id: int, timeout: float) -> None:
        self._board.deadlines[self._slot] = time.monotonic() + timeout
        self._board.job_ids[self._slot] = job_id
        self.timed_out = False
        self.connections.check_at_next_use()

    def vacate(self) -> None:
        self._board.job_ids[self._slot] = 0
        self.bridge = None

    def allow_more_time(self, seconds: float = 0) -> None:
        self._board.deadlines[self._slot] = time.monotonic() + max(seconds, AFTERMATH_SECONDS)

    def arm(self) -> None:
        """From now on, ``TimeIsUp`` may be raised anywhere in this thread, once."""
        self._armed = True

    def disarm(self) -> None:
        with self._lock:
            self._armed = False
            self._board.deadlines[self._slot] += AFTERMATH_SECONDS
            if self.timed_out:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(self._thread_id, None)

    def interrupt_if_overdue(self) -> None:
        """Called from another thread."""
        with self._lock:
            if not self._armed or time.monotonic() < self._board.deadlines[self._slot]:
                return
            self._armed, self.timed_out = False, True
            if not (self.bridge and self.bridge.cancel_step()):
                exception = ctypes.py_object(TimeIsUp)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(self._thread_id, exception)
            self.connections.cancel_queries()
