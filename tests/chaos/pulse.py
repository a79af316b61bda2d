"""Noting when a process stands still: suspended, or kept from the processor or the GIL.

No code can prevent that between a check and a job's start, so the audit takes such time off.
"""

import threading
import time

from tests.chaos import journal

BEAT_SECONDS = 0.02

_last_beat_at = float("inf")


def start() -> None:
    threading.Thread(target=_beat, name="pulse", daemon=True).start()


def note_standstill() -> None:
    """A job calls this too, as its process may be killed before the next beat."""
    now = time.time()
    if (seconds := now - _last_beat_at - BEAT_SECONDS) > BEAT_SECONDS:
        journal.note("standstill", now, seconds=seconds)


def _beat() -> None:
    global _last_beat_at
    while True:
        now = time.time()
        note_standstill()
        _last_beat_at = now
        time.sleep(BEAT_SECONDS)
