"""A supervisor's standing with the database: its own leases, and its right to reap others."""

import time
from collections.abc import Callable, Collection

from django_jobgroups.conf import conf
from django_jobgroups.store import workers
from django_jobgroups.utils.logs import logger


class Heartbeat:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.reaped_hosts: dict[int, str] = {}  # By the ids of the workers that were last reaped.
        self._clock = clock
        self._timeout = conf().worker_timeout.total_seconds()
        self._last_at = self._unbroken_since = -float("inf")

    def is_due(self) -> bool:
        return self._clock() >= self._last_at + self._timeout / 6

    def is_steady(self) -> bool:
        return self._clock() < self._last_at + self._timeout / 2

    def may_judge_others(self) -> bool:
        """After an outage everyone looks dead, until they have had the time to come back."""
        return self.is_steady() and self._last_at - self._unbroken_since >= self._timeout

    def mark_broken(self) -> None:
        self._last_at = -float("inf")

    def beat(self, worker_ids: Collection[int]) -> set[int]:
        """Renew these workers' leases and reap other workers. Return ours that were reaped."""
        alive = workers.beat(worker_ids)
        now = self._clock()
        if not self.is_steady():
            self._unbroken_since = now
        self._last_at = now
        if self.may_judge_others():
            reaped = dict(workers.reap_expired())
            self.reaped_hosts = reaped or self.reaped_hosts
            for worker_id, host in reaped.items():
                logger.warning("Worker %d on %r has stopped answering.", worker_id, host)
        return set(worker_ids) - alive
