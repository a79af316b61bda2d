"""The maintenance thread. It has its own, so that settling a huge group holds up no claim."""

import threading
import time
from collections.abc import Callable
from functools import partial

from django import db

from django_jobgroups.conf import conf
from django_jobgroups.store.history import recording
from django_jobgroups.store.jobs import promoting
from django_jobgroups.store.sweeps import Sweep, Sweeper
from django_jobgroups.store.wakeups import Topic, wake
from django_jobgroups.utils.logs import logger
from django_jobgroups.worker.background import start_essential_thread
from django_jobgroups.worker.connections import OwnConnection
from django_jobgroups.worker.maintenance.cleanups import cleanups
from django_jobgroups.worker.maintenance.scheduler import Scheduler, StoredScheduler
from django_jobgroups.worker.maintenance.settler import Settler

RETRY_AFTER_ERROR_SECONDS = 0.5
# The watchdog must see the loop turn.
LONGEST_WAIT_SECONDS = 1.0

NEVER = float("inf")

# Does a little of its work, and returns the seconds until it has more.
Chore = Callable[[], float]


class Maintenance:
    def __init__(self, on_new_jobs: Callable[[], None]) -> None:
        self.database = OwnConnection("maintenance thread")
        self.settler = Settler(on_new_jobs)
        self._on_new_jobs = on_new_jobs
        self._cleanups = cleanups()
        self._chores: list[Chore] = [
            self.settler.settle_page,
            self.settler.settle_refused,
            self._look_ahead,
            *(partial(self._sweep, sweep) for sweep in promoting.SWEEPS),
            Scheduler().fire_due,
            self._fire_stored,
            *(cleanup.do_chunk for cleanup in self._cleanups),
        ]
        self._alarm = threading.Condition()
        self._due_at = 0.0
        self._outlook = promoting.Outlook()
        self._sweeper = Sweeper()
        self._stored_scheduler = StoredScheduler()
        self._rounds_begun = self._caught_up_in_round = 0

    def start(self) -> None:
        start_essential_thread("maintenance", self._run)

    def wake(self, within: float = 0) -> None:
        with self._alarm:
            if (due_at := time.monotonic() + within) < self._due_at:
                self._due_at = due_at
                self._alarm.notify_all()

    def request_round(self, *, prune: bool = True) -> int:
        """Return the number of a round that begins after this call."""
        with self._alarm:
            for cleanup in self._cleanups if prune else ():
                cleanup.hurry()
            self.wake()
            return self._rounds_begun + 1

    def has_caught_up(self, round_number: int) -> bool:
        """Whether that round or a later one has left nothing to do at once."""
        return self._caught_up_in_round >= round_number

    def wait_for_round(self, seconds: float) -> None:
        with self._alarm:
            round_number = self.request_round(prune=False)
            self._alarm.wait_for(lambda: self.has_caught_up(round_number), seconds)

    def _run(self) -> None:
        with self.database.adopted():
            while True:
                self._wait_until_due()
                self.wake(within=self._do_round())

    def _do_round(self) -> float:
        """Return the seconds until there is more to do."""
        waits: list[float] = []

        def do(chore: Chore) -> None:
            try:
                waits.append(chore())
            except db.Error:
                raise
            except Exception:  # Chores run the project's code, and read what it has stored.
                logger.exception("A chore of the maintenance thread raised.")

        if not self.database.take_turn(*(partial(do, chore) for chore in self._chores)):
            return min([*waits, RETRY_AFTER_ERROR_SECONDS])
        if min(waits) > 0:
            with self._alarm:
                self._caught_up_in_round = self._rounds_begun
                self._alarm.notify_all()
        return min(waits)

    def _wait_until_due(self) -> None:
        with self._alarm:
            while (remaining := self._due_at - time.monotonic()) > 0:
                self._alarm.wait(min(remaining, LONGEST_WAIT_SECONDS))
                self.database.ticks += 1
            self._due_at = time.monotonic() + conf().poll_interval.total_seconds()
            self._rounds_begun += 1

    def _look_ahead(self) -> float:
        self._outlook = promoting.Outlook()  # Until the query has answered.
        self._outlook = promoting.look()
        return NEVER if self._outlook.to_next_job is None else self._outlook.to_next_job

    def _sweep(self, sweep: Sweep) -> float:
        if sweep not in self._outlook.sweeps:
            return NEVER
        count, has_more = self._sweeper.sweep_chunk(sweep, **recording.keeping())
        if count:
            self._on_new_jobs()
            wake(Topic.CLAIM)
        return 0 if count or has_more else NEVER  # Their groups need settling, and more may be due.

    def _fire_stored(self) -> float:
        if (seconds := self._outlook.to_next_stored_schedule) is None:
            return NEVER
        return seconds if seconds > 0 else self._stored_scheduler.fire_due()
