"""The supervisor's handle on one worker process."""

import logging
import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress

from django import db

from django_jobgroups.conf import conf
from django_jobgroups.store.workers import Identity
from django_jobgroups.worker import process
from django_jobgroups.worker.board import Board, Order, Phase
from django_jobgroups.worker.config import WorkerConfig

logger = logging.getLogger("django_jobgroups")

# The time to write down finished jobs, after which a process that was told to quit is killed.
QUIT_SECONDS = 1.5
# The time for worker_stopped receivers and exit handlers.
EXIT_SECONDS = 10.0
# Python has not run in a process whose pulse is this old.
SILENT_AFTER_SECONDS = 2.0


class Child:
    def __init__(self, config: WorkerConfig, identity: Identity) -> None:
        self.worker_id = identity.id
        self.is_quarantine = config.quarantine
        self.board = Board(config.threads)
        self.timed_out: set[int] = set()
        self.may_miss_jobs = False
        self._grace = config.grace
        self._quit_at = float("inf")
        self._was_killed = False
        self._patience = conf().worker_timeout.total_seconds()
        self._started_at = time.monotonic()
        self._frozen_since = float("inf")
        names = {alias: db.connections[alias].settings_dict["NAME"] for alias in db.connections}
        # Forking would copy the supervisor's connections and locks.
        self.process = multiprocessing.get_context("spawn").Process(
            target=process.main, args=(config, identity, self.board, names), name="jobworker"
        )
        with process.stop_signals_deferred():
            self.process.start()

    @property
    def phase(self) -> Phase:
        return Phase(self.board.status.phase)

    def stop(self, grace: float) -> None:
        self.board.status.order = max(self.board.status.order, Order.STOP)
        self._quit_at = min(self._quit_at, time.monotonic() + grace)

    def kill(self) -> None:
        self._was_killed = True
        self.process.kill()

    def is_well(self) -> bool:
        if self.phase == Phase.STARTING:
            return time.monotonic() < self._started_at + self._patience
        return not self.board.status.is_cut_off and self._frozen_since == float("inf")

    def enforce_deadlines(self) -> None:
        now = time.monotonic()
        self._frozen_since = min(self._frozen_since, now) if self._is_frozen() else float("inf")
        if now > self._frozen_since + self._patience:
            logger.error("Process %s is frozen; replacing it.", self.process.pid)
            self.kill()
        if self.board.stuck():
            self._replace_stuck()
        if self.phase >= Phase.LEAVING:
            self._quit_at = min(self._quit_at, now + EXIT_SECONDS)
        if now >= self._quit_at:
            self.board.status.order = Order.QUIT
        if now >= self._quit_at + QUIT_SECONDS:
            self.kill()

    def _replace_stuck(self) -> None:
        if self._is_silent():
            self.kill()  # With the GIL held, the jobs beside the stuck one cannot finish anyway.
        else:
            # Should the job come loose within the grace period, the others may take their time.
            self.stop(0 if self.board.stuck(for_seconds=self._grace) else float("inf"))

    def _is_silent(self) -> bool:
        return bool(time.monotonic() > self.board.status.pulse + SILENT_AFTER_SECONDS)

    def _is_frozen(self) -> bool:
        """Silent, and not because a job holds the GIL."""
        if self.phase == Phase.STARTING or not self._is_silent():
            return False
        return not self.board.running() or self._is_suspended()

    def _is_suspended(self) -> bool:
        if sys.platform == "linux":
            with suppress(ChildProcessError):
                without_reaping = os.WSTOPPED | os.WNOHANG | os.WNOWAIT
                return os.waitid(os.P_PID, self.process.pid or 0, without_reaping) is not None
        return False

    def note_end(self) -> None:
        """Judge timeouts now: an outage may put off the release of the jobs."""
        self.timed_out = self.board.stuck()

    def cause_of_crash(self) -> str | None:
        """How the process died, unless it left by itself or was made to."""
        if self._was_killed or self.phase >= Phase.LEAVING:
            return None
        code = self.process.exitcode or 0
        if code >= 0:
            return f"exited with status {code}"
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"
