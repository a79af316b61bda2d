"""Spawning, watching and replacing worker processes.

The supervisor runs no job code, so a job that holds the GIL cannot make its worker look dead.
"""

import logging
import os
import socket
import time
from multiprocessing.connection import wait

from django import db

from django_jobgroups.store import claim, workers
from django_jobgroups.worker import recovery
from django_jobgroups.worker.board import Phase
from django_jobgroups.worker.child import Child
from django_jobgroups.worker.config import WorkerConfig
from django_jobgroups.worker.connections import reconnect_later
from django_jobgroups.worker.heartbeat import Heartbeat
from django_jobgroups.worker.tripwire import queries_fail_when

logger = logging.getLogger("django_jobgroups")

TICK_SECONDS = 0.1
MAX_FAILED_STARTS = 3
# How long past the grace period a stop waits for the database to take the jobs back.
RELEASE_SECONDS = 5


class CannotStart(Exception):
    pass


class Supervisor:
    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        self._heartbeat = Heartbeat()
        self._children: list[Child] = []
        self._departed: list[Child] = []  # Gone, but their jobs are not yet released.
        self._wanted = config.processes  # In a burst, this falls as processes run dry.
        self._may_find_orphans = False
        self._has_suspects = False
        self._failed_starts = 0
        self._is_staffed = False  # Enough processes have started, and none has died since.
        self._grace: float | None = None  # Set once a stop is requested.
        self._give_up_at = float("inf")

    def request_stop(self, *, at_once: bool = False) -> None:
        """Safe in a signal handler or another thread. A second request skips the grace period."""
        self._grace = 0 if at_once or self._grace is not None else self._config.grace
        self._give_up_at = min(self._give_up_at, time.monotonic() + self._grace + RELEASE_SECONDS)
        for child in list(self._children):
            child.stop(self._grace)
        logger.info("Stopping; running jobs have %g s to finish.", self._grace)

    def is_healthy(self) -> bool:
        return (
            self._grace is None
            and self._is_staffed
            and self._heartbeat.is_steady()
            and all(child.is_well() for child in list(self._children))
        )

    def run(self) -> None:
        logger.info("Started; %s.", self._config)
        try:
            with queries_fail_when(lambda: time.monotonic() > self._give_up_at):
                while not self._take_turn():
                    sentinels = [child.process.sentinel for child in self._children]
                    wait(sentinels, TICK_SECONDS) if sentinels else time.sleep(TICK_SECONDS)
        finally:
            for child in self._children:
                child.kill()
        if self._failed_starts >= MAX_FAILED_STARTS:
            raise CannotStart("Worker processes keep dying as they start; see the errors above.")
        logger.info("Stopped.")

    def _take_turn(self) -> bool:
        """Return whether the supervisor is done."""
        db.reset_queries()
        self._watch_children()
        try:
            self._release_departed()
            if self._heartbeat.is_due():
                self._beat()
            if self._may_find_orphans:
                self._recover_orphans()
            if self._grace is None:
                self._spawn_missing()
            return not self._children and (
                self._grace is not None or not workers.expired_hold_jobs(self._config.queues)
            )
        except db.Error as error:
            was_steady = self._heartbeat.is_steady()
            if was_steady:
                logger.warning("Cannot reach the database; trying again: %s", error)
            self._heartbeat.mark_broken()
            if self._grace is None:
                self._failed_starts = 0  # An app that queries as it loads cannot start now.
            reconnect_later()
            # Other workers will recover whatever a stop during an outage leaves behind.
            return self._grace is not None and not self._children and not was_steady

    def _watch_children(self) -> None:
        for child in list(self._children):
            if self._grace is not None:
                child.stop(self._grace)
            if child.process.is_alive():
                child.enforce_deadlines()
            else:
                self._see_off(child)
        working = sum(c.phase == Phase.WORKING and not c.is_quarantine for c in self._children)
        self._is_staffed |= working >= self._wanted

    def _see_off(self, child: Child) -> None:
        child.note_end()
        self._children.remove(child)
        self._departed.append(child)
        if self._grace is not None:
            return
        if crash := child.cause_of_crash():
            logger.error("Process %s %s.", child.process.pid, crash)
            self._is_staffed &= child.is_quarantine
        is_start_up_error = child.phase == Phase.STARTING and child.process.exitcode == 1
        self._failed_starts = self._failed_starts + 1 if is_start_up_error else 0
        if self._failed_starts == MAX_FAILED_STARTS:
            self.request_stop()

    def _release_departed(self) -> None:
        while self._departed:
            child = self._departed[0]
            recovery.recover(
                child.worker_id,
                crash=child.cause_of_crash(),
                running=child.board.running(),
                timed_out=child.timed_out,
            )
            self._look_for_suspects()
            if child.phase != Phase.DRAINED or child.is_quarantine:
                self._expect_more_jobs()
            elif not child.may_miss_jobs:
                self._wanted -= 1
            self._departed.pop(0).process.close()

    def _beat(self) -> None:
        reaped = self._heartbeat.beat([child.worker_id for child in self._children])
        for child in self._children:
            if child.worker_id in reaped:
                logger.error("Process %s was presumed dead; replacing it.", child.process.pid)
                child.kill()
        self._may_find_orphans = True

    def _recover_orphans(self) -> None:
        self._may_find_orphans = recovery.recover_orphans() > 0
        if self._may_find_orphans:
            self._expect_more_jobs()
        self._look_for_suspects()

    def _expect_more_jobs(self) -> None:
        self._wanted = self._config.processes
        # In a burst, any of them may already have taken its last look.
        for child in self._children + self._departed:
            child.may_miss_jobs = True

    def _look_for_suspects(self) -> None:
        self._has_suspects = bool(claim.survey(self._config.queues, quarantined=True))

    def _spawn_missing(self) -> None:
        regular = [child for child in self._children if not child.is_quarantine]
        if self._has_suspects and len(regular) == len(self._children):
            self._spawn(self._config.for_quarantine())
        # A retiring process may have hours of work left, so its successor does not wait for it.
        claiming = sum(
            child.phase in (Phase.STARTING, Phase.WORKING, Phase.DRAINED) for child in regular
        )
        for _ in range(min(self._wanted - claiming, 2 * self._config.processes - len(regular))):
            self._spawn(self._config)

    def _spawn(self, config: WorkerConfig) -> None:
        host, pid = socket.gethostname(), os.getpid()
        identity = workers.register(host, pid, config.queues, config.threads)
        self._children.append(Child(config, identity))
