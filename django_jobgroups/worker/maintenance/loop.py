"""The maintenance thread. It has its own, so that settling a huge group holds up no claim."""

import threading
import time
from collections.abc import Callable
from functools import partial

from django_jobgroups.conf import conf
from django_jobgroups.models.settling import settle
from django_jobgroups.store.groups import ledger
from django_jobgroups.store.jobs import promoting
from django_jobgroups.worker.background import start_essential_thread
from django_jobgroups.worker.connections import OwnConnection
from django_jobgroups.worker.maintenance.cleanups import cleanups
from django_jobgroups.worker.maintenance.scheduler import Scheduler, fire_stored

GROUPS_IN_ROUND = 2000
FIRST_RETRY_SECONDS = 0.001
RETRY_AFTER_ERROR_SECONDS = 0.5
# The watchdog must see the loop turn.
LONGEST_WAIT_SECONDS = 1.0

NEVER = float("inf")

# Does a little of its work, and returns the seconds until it has more.
Chore = Callable[[], float]


class Maintenance:
    def __init__(self, on_new_jobs: Callable[[], None]) -> None:
        self.database = OwnConnection("maintenance thread")
        self.is_contended = False
        self._on_new_jobs = on_new_jobs
        self._cleanups = cleanups()
        self._chores = [
            self._settle,
            self._promote,
            Scheduler().fire_due,
            self._fire_stored,
            *(cleanup.do_chunk for cleanup in self._cleanups),
        ]
        self._alarm = threading.Condition()
        self._due_at = 0.0
        self._retry_in = FIRST_RETRY_SECONDS
        self._settled_up_to = 0
        self._to_next_stored: float | None = None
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
            waits.append(chore())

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

    def _promote(self) -> float:
        count, next_due, self._to_next_stored = promoting.promote()
        if count:
            self._on_new_jobs()
            return 0  # Their groups need settling, and more may be due.
        return NEVER if next_due is None else next_due

    def _fire_stored(self) -> float:
        """Promoting has asked when the next is due, which spares an idle worker a query."""
        if self._to_next_stored is None:
            return NEVER
        return self._to_next_stored if self._to_next_stored > 0 else fire_stored()

    def _settle(self) -> float:
        """Settle the next page of groups. Only a whole lap says whether more is to do."""
        group_ids = ledger.unsettled(self._settled_up_to, GROUPS_IN_ROUND)
        settlement = settle(group_ids)
        if settlement.released:
            self._on_new_jobs()
        is_whole_lap = not self._settled_up_to and len(group_ids) < GROUPS_IN_ROUND
        self._settled_up_to = group_ids[-1] if len(group_ids) == GROUPS_IN_ROUND else 0
        self.is_contended = bool(settlement.contended)
        is_going_well = len(settlement.contended) < len(group_ids)
        if settlement.unfinished or self._settled_up_to or (is_going_well and not is_whole_lap):
            return 0
        if not settlement.contended and is_whole_lap:
            self._retry_in = FIRST_RETRY_SECONDS
            return NEVER
        # Another worker lets go within moments; an application's transaction may take hours.
        self._retry_in = min(2 * self._retry_in, 60)
        return self._retry_in
