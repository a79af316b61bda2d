"""Telling a thread that waits for a lock from one that sleeps, reads or computes.

Python does not say what a thread waits for, so this goes by the line at which it stands.
"""

import linecache
import re
import threading

from django_jobgroups.compat.worker import frame_of
from django_jobgroups.store.local_settings import answer_seconds
from django_jobgroups.worker.connections import WATCH_EVERY_SECONDS

TAKES_A_LOCK = re.compile(r"^\s*with\s|\.acquire\(")


class LockWait:
    """Create it in the thread to be watched."""

    def __init__(self) -> None:
        self._thread_id = threading.get_ident()
        self._place: tuple[int, int] | None = None
        self._looks = 0

    def is_long(self) -> bool:
        """Called at each of the watchdog's ticks."""
        if not (frame := frame_of(self._thread_id)):
            return False
        place = id(frame), frame.f_lasti
        self._looks = self._looks + 1 if place == self._place else 0
        self._place = place
        path = frame.f_code.co_filename
        # In threading.py it waits for an event, a queue or a future.
        if self._looks * WATCH_EVERY_SECONDS < answer_seconds() or path == threading.__file__:
            return False
        return bool(TAKES_A_LOCK.search(linecache.getline(path, frame.f_lineno)))
