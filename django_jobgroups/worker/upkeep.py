"""The work beside jobs: promoting what is due, settling groups, firing schedules, pruning."""

import logging
import threading
import time
from collections.abc import Callable

from django import db

from django_jobgroups.conf import conf
from django_jobgroups.models.pruning import prune_groups
from django_jobgroups.models.settling import settle
from django_jobgroups.store import ledger, promote, results
from django_jobgroups.worker.background import start_essential_thread
from django_jobgroups.worker.connections import reconnect_later
from django_jobgroups.worker.scheduler import Scheduler

logger = logging.getLogger("django_jobgroups")

PRUNE_EVERY_SECONDS = 60.0
FIRST_RETRY_SECONDS = 0.001


class Upkeep:
    """Has its own thread, so that settling a huge group holds up no claim."""

    def __init__(self, on_new_jobs: Callable[[], None]) -> None:
        self._on_new_jobs = on_new_jobs
        self._scheduler = Scheduler()
        self._alarm = threading.Condition()
        self._due_at = 0.0
        self._working = threading.Lock()
        self._retry_in = FIRST_RETRY_SECONDS
        self._prune_at = 0.0
        self._pruned_up_to = 0
        self.is_contended = False

    def start(self) -> None:
        start_essential_thread("upkeep", self._run)

    def wake(self, within: float = 0) -> None:
        with self._alarm:
            if (due_at := time.monotonic() + within) < self._due_at:
                self._due_at = due_at
                self._alarm.notify()

    def catch_up(self) -> bool:
        """Do a round in the calling thread, and say whether that left nothing to do at once."""
        return self._do_round() > 0

    def prune_now(self) -> None:
        with self._working:
            self._prune_at = 0
            while self._prune() == 0:
                pass

    def _run(self) -> None:
        poll_interval = conf().poll_interval.total_seconds()
        while True:
            with self._alarm:
                while (remaining := self._due_at - time.monotonic()) > 0:
                    self._alarm.wait(remaining)
                self._due_at = time.monotonic() + poll_interval
            try:
                self.wake(within=self._do_round())
            except db.Error as error:
                logger.warning("Upkeep will be tried again: %s", error)
                reconnect_later()
                self.wake(within=1)

    def _do_round(self) -> float:
        """Return the seconds until there is more to do."""
        db.reset_queries()
        with self._working:
            return min(self._settle(), self._promote(), self._scheduler.fire_due(), self._prune())

    def _promote(self) -> float:
        count, next_due = promote.promote()
        if count:
            self._on_new_jobs()
            return 0  # Their groups need settling, and more may be due.
        return float("inf") if next_due is None else next_due

    def _settle(self) -> float:
        settlement = settle(ledger.unsettled())
        if settlement.released:
            self._on_new_jobs()
        self.is_contended = bool(settlement.contended)
        if settlement.unfinished:
            return 0
        if not settlement.contended:
            self._retry_in = FIRST_RETRY_SECONDS
            return float("inf")
        # Another worker lets go within moments; an application's transaction may take hours.
        self._retry_in = min(2 * self._retry_in, 60)
        return self._retry_in

    def _prune(self) -> float:
        if time.monotonic() >= self._prune_at:
            keep = conf().keep_finished
            results.skip_used_ids()
            try:
                self._pruned_up_to = prune_groups(self._pruned_up_to) or 0
            except Exception:  # Deleting runs users' cascades and signal receivers.
                logger.exception("Could not prune ended groups.")
                self._pruned_up_to = 0
            if results.drop_older_than(keep) or self._pruned_up_to:
                return 0
            self._prune_at = time.monotonic() + min(
                PRUNE_EVERY_SECONDS, max(keep.total_seconds(), 1)
            )
        return float("inf")
