"""Proving that a worker is at work, with one probe after another on a queue that it alone serves.

On a shared queue, the other workers would hide its stall.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from django_jobgroups.models import JobRecord
from tests.chaos import journal
from tests.chaos.jobs import Probe

LONGEST_WAIT_SECONDS = 20
# No fault begins while a probe has waited this long, since the fault might cure a stall.
SUSPICIOUS_AFTER_SECONDS = 4
PROBE_EVERY_SECONDS = 0.25


class Liveness:
    def __init__(self, queue: str) -> None:
        self.proven_at = 0.0  # When the last probe that has finished was sent.
        self._queue = queue
        self._probe_id: int | None = None
        self._sent_at = self._waiting_since = 0.0
        self._excuses = 0
        self._is_stopped = False

    def tend(self) -> None:
        if self._probe_id and not JobRecord.objects.filter(pk=self._probe_id).exists():
            self.note_wait()
            self._probe_id, self.proven_at = None, self._sent_at
        is_due = time.monotonic() > self._sent_at + PROBE_EVERY_SECONDS
        if is_due and not (self._probe_id or self._is_stopped):
            self._sent_at = self._waiting_since = time.monotonic()
            self._probe_id = Probe().enqueue(queue=self._queue).pk

    def deduct(self, seconds: float) -> None:
        self._waiting_since = min(self._waiting_since + seconds, time.monotonic())

    def stop(self) -> None:
        self._is_stopped = True

    def is_in_doubt(self) -> bool:
        return self._waited() > SUSPICIOUS_AFTER_SECONDS

    def note_wait(self) -> None:
        journal.note("probe", job_id=self._probe_id, text=self._queue, seconds=self._waited())

    @contextmanager
    def excused(self) -> Iterator[None]:
        """For a fault under which no worker could work. The wait counts anew from its end."""
        self.note_wait()
        self._excuses += 1
        try:
            yield
        finally:
            self._excuses -= 1
            self._waiting_since = time.monotonic()

    def _waited(self) -> float:
        is_waiting = self._probe_id and not self._excuses
        return time.monotonic() - self._waiting_since if is_waiting else 0
