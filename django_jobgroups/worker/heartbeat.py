"""A supervisor's standing with the database: its own leases, and its right to reap others."""

import logging
import time
from collections.abc import Collection

from django_jobgroups.conf import conf
from django_jobgroups.store import workers

logger = logging.getLogger("django_jobgroups")


class Heartbeat:
    def __init__(self) -> None:
        self._timeout = conf().worker_timeout.total_seconds()
        self._last_at = self._unbroken_since = -float("inf")

    def is_due(self) -> bool:
        return time.monotonic() >= self._last_at + self._timeout / 6

    def is_steady(self) -> bool:
        return time.monotonic() < self._last_at + self._timeout / 2

    def mark_broken(self) -> None:
        self._last_at = -float("inf")

    def beat(self, worker_ids: Collection[int]) -> set[int]:
        """Renew these workers' leases and reap other workers. Return ours that were reaped."""
        alive = workers.beat(worker_ids)
        now = time.monotonic()
        if not self.is_steady():
            self._unbroken_since = now
        self._last_at = now
        # After an outage everyone looks dead, until they have had the time to come back.
        if now - self._unbroken_since >= self._timeout:
            for worker_id, host in workers.reap_expired():
                logger.warning("Worker %d on %r has stopped answering.", worker_id, host)
        return set(worker_ids) - alive
