"""The maintenance thread and its chores. On a thread of its own, they hold up no claim."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

from django import db

from django_jobgroups.claiming import surveys
from django_jobgroups.claiming.wakeups import announce_promoted
from django_jobgroups.conf import conf
from django_jobgroups.db import database
from django_jobgroups.db.local_settings import bounded
from django_jobgroups.db.prepared import Prepared
from django_jobgroups.db.sweeps import Sweep, Sweeper
from django_jobgroups.groups.pruning import prune_groups
from django_jobgroups.groups.settler import Settler
from django_jobgroups.history import metrics, recording
from django_jobgroups.history.pruning import HistoryPruner
from django_jobgroups.job import endings, progress, receipts, results, waiting
from django_jobgroups.limits import pauses, rates
from django_jobgroups.schedule import firing
from django_jobgroups.schedule.rules import Contender
from django_jobgroups.utils.logs import logger
from django_jobgroups.worker.background import start_essential_thread
from django_jobgroups.worker.connections.own import OwnConnection

PRUNE_EVERY_SECONDS = 60.0
HISTORY_EVERY_SECONDS = 5.0
RETRY_AFTER_ERROR_SECONDS = 0.5
# The watchdog must see the loop turn.
LONGEST_WAIT_SECONDS = 1.0
NEVER = float("inf")


class Periodic:
    """A chore that comes round now and then. Each round does one chunk, up to a ``yield``."""

    def __init__(self, work: Callable[[], Iterator[None]], every_seconds: float) -> None:
        self._work = work
        self._every_seconds = every_seconds
        self._due_at = 0.0
        self._chunks: Iterator[None] | None = None

    def hurry(self) -> None:
        self._due_at = 0

    def do_chunk(self) -> float:
        """Return the seconds until the next, unless that can wait for a poll."""
        if not self._chunks and time.monotonic() >= self._due_at:
            self._due_at, self._chunks = time.monotonic() + self._every_seconds, self._work()
        # After an error, the generator is at its end.
        if self._chunks and next(self._chunks, False) is False:
            self._chunks = None
        return 0 if self._chunks or time.monotonic() >= self._due_at else float("inf")


LEFTOVERS = [
    pauses.DROP_ENDED_PAUSES,
    rates.DROP_FULL_BUCKETS,
    progress.DROP_PROGRESS,
    progress.DROP_CHECKPOINTS,
    receipts.DROP_UNNEEDED,
    *metrics.DROP_OLD,
]


def cleanups() -> list[Periodic]:
    """The clean-ups, each a chore of its own, so that none can keep another from its turn."""
    every = min(PRUNE_EVERY_SECONDS, max(conf().keep_finished.total_seconds(), 1))
    sweeper = Sweeper()
    prune_history = partial(HistoryPruner().prune, conf().keep_history, conf().history_limit)
    return [
        Periodic(prune_groups, every),
        Periodic(partial(_drop_results, sweeper), every),
        Periodic(partial(sweeper.sweep_all, endings.DROP_OLD, age=conf().keep_finished), every),
        *(Periodic(partial(sweeper.sweep_all, sweep), every) for sweep in LEFTOVERS),
        Periodic(partial(sweeper.sweep_all, metrics.FOLD), HISTORY_EVERY_SECONDS),
        Periodic(prune_history, HISTORY_EVERY_SECONDS),
    ]


def _drop_results(sweeper: Sweeper) -> Iterator[None]:
    results.skip_used_ids()
    yield from sweeper.sweep_all(results.DROP_OLD, age=conf().keep_finished)


# Does a little of its work, and returns the seconds until it has more.
Chore = Callable[[], float]


# One cheap query, so that an idle worker makes no other for all of these.
LOOK_AHEAD = Prepared(f"""
    SELECT {waiting.SWEEPS_WITH_ROWS}, {waiting.SECONDS_TO_NEXT_JOB},
           {firing.SECONDS_TO_NEXT_STORED}
""")


class Outlook(NamedTuple):
    sweeps: Sequence[Sweep] = ()  # Those that have rows to change.
    # In seconds.
    to_next_job: float | None = None
    to_next_stored_schedule: float | None = None


class Maintenance:
    def __init__(self, on_new_jobs: Callable[[], None], contender: Contender) -> None:
        self.database = OwnConnection("maintenance thread")
        self.settler = Settler(on_new_jobs)
        self._on_new_jobs = on_new_jobs
        self._cleanups = cleanups()
        self._chores: list[Chore] = [
            self.settler.settle_page,
            self.settler.settle_refused,
            self._look_ahead,
            *(partial(self._sweep, sweep) for sweep in waiting.SWEEPS),
            self._fire_schedule,
            *(cleanup.do_chunk for cleanup in self._cleanups),
        ]
        self._alarm = threading.Condition()
        self._due_at = 0.0
        self._outlook = Outlook()
        self._sweeper = Sweeper()
        self._scheduler = firing.Scheduler(contender)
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
        self._outlook = Outlook()  # Until the query has answered.
        [(have_rows, *seconds)] = database.execute(LOOK_AHEAD, bounded())
        self._outlook = Outlook(list(compress(waiting.SWEEPS, have_rows)), *seconds)
        return NEVER if self._outlook.to_next_job is None else self._outlook.to_next_job

    def _sweep(self, sweep: Sweep) -> float:
        if sweep not in self._outlook.sweeps:
            return NEVER
        promoted = surveys.of_due_jobs() if sweep is waiting.PROMOTE else []
        count, has_more = self._sweeper.sweep_chunk(sweep, **recording.keeping())
        if count:
            self._on_new_jobs()
            announce_promoted(promoted)
        return 0 if count or has_more else NEVER  # Their groups need settling, and more may be due.

    def _fire_schedule(self) -> float:
        seconds = self._outlook.to_next_stored_schedule
        return self._scheduler.fire_due(NEVER if seconds is None else seconds)
