"""The supervisor's handle on one worker process."""

import multiprocessing
import signal
import time

from django import db

from django_jobgroups.worker import process
from django_jobgroups.worker.board import Board, Order, Phase
from django_jobgroups.worker.config import WorkerConfig

# The time to write down finished jobs, after which a process that was told to quit is killed.
QUIT_SECONDS = 1.5
# The time for worker_stopped receivers and exit handlers.
EXIT_SECONDS = 10.0


class Child:
    def __init__(self, config: WorkerConfig, worker_id: int) -> None:
        self.worker_id = worker_id
        self.is_quarantine = config.quarantine
        self.board = Board(config.threads)
        self.timed_out: set[int] = set()
        self._grace = config.grace
        self._quit_at = float("inf")
        self._was_killed = False
        names = {alias: db.connections[alias].settings_dict["NAME"] for alias in db.connections}
        # Forking would copy the supervisor's connections and locks.
        self.process = multiprocessing.get_context("spawn").Process(
            target=process.main, args=(config, worker_id, self.board, names), name="jobworker"
        )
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

    def enforce_deadlines(self) -> None:
        now = time.monotonic()
        self.timed_out = self.board.stuck()
        if self.timed_out:
            # If the stuck job holds the GIL, the jobs beside it cannot finish anyway.
            is_frozen = now > self.board.status.pulse + 2 * Board.STUCK_AFTER
            self.kill() if is_frozen else self.stop(self._grace)
        if self.phase >= Phase.LEAVING:
            self._quit_at = min(self._quit_at, now + EXIT_SECONDS)
        if now >= self._quit_at:
            self.board.status.order = Order.QUIT
        if now >= self._quit_at + QUIT_SECONDS:
            self.kill()

    def cause_of_crash(self) -> str | None:
        """How the process died, unless it left by itself or was made to."""
        if self._was_killed or self.phase >= Phase.LEAVING:
            return None
        code = self.process.exitcode or 0
        if code >= 0:
            return f"exited with status {code}"
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"
