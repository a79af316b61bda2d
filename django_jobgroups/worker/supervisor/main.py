"""Starting, watching and replacing worker processes."""

import os
import socket
import threading
import time

from django_jobgroups.claiming import workers
from django_jobgroups.utils.logs import logger
from django_jobgroups.worker.background import start_essential_thread
from django_jobgroups.worker.config import Identity, WorkerConfig
from django_jobgroups.worker.connections.own import WATCH_EVERY_SECONDS, OwnConnection
from django_jobgroups.worker.shared_state import Phase
from django_jobgroups.worker.supervisor import recovery
from django_jobgroups.worker.supervisor.child import Child
from django_jobgroups.worker.supervisor.process_group import reap_adopted
from django_jobgroups.worker.supervisor.recovery import Heartbeat
from django_jobgroups.worker.supervisor.suspects import Suspects

TICK_SECONDS = 0.1
MAX_FAILED_STARTS = 3
# How long past the grace period a stop waits for the database to take the jobs back.
RELEASE_SECONDS = 5
# A wrapper such as `uv run` passes on a signal that the whole process group has had already.
SAME_STOP_SECONDS = 0.5
# For each of --processes. Beyond this, a process that would like to retire works on.
MAX_RETIRING = 3


class CannotStart(Exception):
    pass


class Supervisor:
    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        self._database = OwnConnection("supervisor")
        self._heartbeat = Heartbeat()
        self._children: list[Child] = []
        self._departed: list[Child] = []  # Gone, but their jobs are not yet released.
        self._wanted = config.processes  # In a burst, this falls as processes run dry.
        self._may_find_orphans = False
        self._suspects = Suspects(config.queues, self._runs_a_suspect)
        self._rank: int | None = None
        self._failed_starts = 0
        self._is_staffed = False  # Enough processes have started, and none has been lost since.
        self._is_done = False
        self._grace: float | None = None  # Set once a stop is requested.
        self._stopped_at = self._give_up_at = float("inf")

    def request_stop(self, *, at_once: bool = False) -> None:
        """Stop, from any thread or a signal handler. A later request skips the grace period."""
        now = time.monotonic()
        if self._grace is not None and not at_once and now < self._stopped_at + SAME_STOP_SECONDS:
            return
        self._grace = 0 if at_once or self._grace is not None else self._config.grace
        self._stopped_at = now
        self._give_up_at = min(self._give_up_at, now + self._grace + RELEASE_SECONDS)
        for child in list(self._children):
            child.stop(self._grace)
        logger.info("Stopping; running jobs have %g s to finish.", self._grace)

    def is_healthy(self) -> bool:
        return (
            self._grace is None
            and self._is_staffed
            and self._heartbeat.is_steady()
            and not self._database.is_cut_off
            and all(child.is_well() for child in list(self._children))
        )

    def run(self) -> None:
        logger.info("Started; %s.", self._config)
        has_ended = threading.Event()
        start_essential_thread("watchdog", lambda: self._watch_database(has_ended))
        try:
            with self._database.adopted():
                while not self._take_turn():
                    time.sleep(TICK_SECONDS)
        finally:
            has_ended.set()
            for child in self._children:
                child.kill()
                child.group.process.wait()
                child.note_end()
        if self._failed_starts >= MAX_FAILED_STARTS:
            raise CannotStart("Worker processes keep dying as they start; see the errors above.")
        logger.info("Stopped.")

    def _watch_database(self, has_ended: threading.Event) -> None:
        while not has_ended.wait(WATCH_EVERY_SECONDS):
            self._database.watch()
            if time.monotonic() > self._give_up_at:
                self._database.cut()

    def _take_turn(self) -> bool:
        """Return whether the supervisor is done."""
        self._watch_children()
        was_cut_off = self._database.is_cut_off
        steps = self._beat, self._release_departed, self._recover_orphans, self._suspects.renew
        if self._database.take_turn(*steps, self._spawn_or_end):
            return self._is_done
        if self._database.is_cut_off and self._grace is None:
            self._failed_starts = 0  # An app that queries as it loads cannot start now.
        # Other workers will recover whatever a stop during an outage leaves behind.
        gives_up = was_cut_off or time.monotonic() > self._give_up_at
        return self._grace is not None and not self._children and gives_up

    def _watch_children(self) -> None:
        for child in list(self._children):
            if self._grace is not None:
                child.stop(self._grace)
            if child.exit_status is not None:
                self._see_off(child)
                continue
            child.report_stuck_jobs()
            child.enforce_deadlines()
            # In an outage, a process that waits to connect looks stalled.
            if self._heartbeat.may_judge_others() and child.replace_if_stalled():
                self._is_staffed &= child.is_quarantine
        reap_adopted({pid for child in self._children for pid in child.group.pids()})

        regular = [child for child in self._children if not child.is_quarantine]
        working = sum(child.phase == Phase.WORKING and not child.is_retiring for child in regular)
        self._is_staffed |= working >= self._wanted
        retiring = sum(child.is_retiring for child in regular)
        for child in regular:
            child.shared.status.may_retire = retiring < MAX_RETIRING * self._config.processes

    def _see_off(self, child: Child) -> None:
        child.note_end()
        self._children.remove(child)
        self._departed.append(child)
        if self._grace is not None:
            return
        if crash := child.cause_of_crash():
            logger.error("Process %s %s.", child.pid, crash)
            self._is_staffed &= child.is_quarantine
        is_start_up_error = child.phase == Phase.STARTING and (child.exit_status or 0) >= 0
        self._failed_starts = self._failed_starts + 1 if is_start_up_error else 0
        if self._failed_starts == MAX_FAILED_STARTS:
            self.request_stop()

    def _beat(self) -> None:
        if self._database.is_cut_off and not self._database.is_waiting_for_lock:
            self._heartbeat.mark_broken()
        if not self._heartbeat.is_due():
            return
        asked_at = time.monotonic()
        # The departed too, or others would take their jobs for orphans.
        children = self._children + self._departed
        reaped = self._heartbeat.beat([child.worker_id for child in children])
        for child in self._children:
            if child.worker_id in reaped:
                logger.error("Process %s was presumed dead; replacing it.", child.pid)
                child.kill()
            else:
                child.renew_lease(asked_at)
        self._may_find_orphans = True

    def _release_departed(self) -> None:
        while self._departed:
            child = self._departed[0]
            recovery.recover(
                child.worker_id,
                child.pid,
                crash=child.cause_of_crash(),
                running=child.shared.running(),
                timed_out=child.timed_out,
            )
            self._suspects.look()
            if child.phase != Phase.DRAINED or child.is_quarantine:
                self._expect_more_jobs()
            elif not child.may_miss_jobs:
                self._wanted -= 1
            self._departed.pop(0)
            self._beat()

    def _recover_orphans(self) -> None:
        if self._may_find_orphans:
            self._may_find_orphans = recovery.recover_orphans(self._heartbeat.reaped_hosts) > 0
            if self._may_find_orphans:
                self._expect_more_jobs()
            self._suspects.look()

    def _expect_more_jobs(self) -> None:
        self._wanted = self._config.processes
        # In a burst, any of them may already have taken its last look.
        for child in self._children + self._departed:
            child.may_miss_jobs = True

    def _runs_a_suspect(self) -> bool:
        return any(child.is_quarantine and child.shared.running() for child in self._children)

    def _spawn_or_end(self) -> None:
        if self._grace is None:
            self._spawn_missing()
        self._is_done = not self._children and (
            self._grace is not None or not workers.expired_have_jobs(self._config.queues)
        )

    def _spawn_missing(self) -> None:
        regular = [child for child in self._children if not child.is_quarantine]
        if self._suspects.need_a_process and len(regular) == len(self._children):
            self._spawn(self._config.for_quarantine())
        # A retiring process may have hours of work left, so its successor does not wait for it.
        for _ in range(self._wanted - sum(not child.is_retiring for child in regular)):
            self._spawn(self._config)

    def _spawn(self, config: WorkerConfig) -> None:
        host, pid = socket.gethostname(), os.getpid()
        worker_id, name = workers.register(host, pid, config.queues, config.threads)
        self._rank = self._rank or worker_id
        self._children.append(Child(config, Identity(worker_id, name, self._rank)))
