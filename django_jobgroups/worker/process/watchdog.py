"""The thread that keeps time for a process: jobs' timeouts, unanswered queries and stalled loops.

It logs nothing and takes no lock that a job could keep, since either may be what has gone wrong.
It counts time in its own ticks, so a job that holds the GIL makes nothing look stalled.
"""

import os
import threading
import time
import traceback
from contextlib import suppress
from typing import NoReturn

import psutil

from django_jobgroups.compat.worker import frame_of
from django_jobgroups.conf import conf
from django_jobgroups.execution import event_loop
from django_jobgroups.job.rows import Claim
from django_jobgroups.utils.logs import REPEAT_WARNING_SECONDS
from django_jobgroups.worker.background import start_essential_thread
from django_jobgroups.worker.connections.own import WATCH_EVERY_SECONDS
from django_jobgroups.worker.process.dispatcher import Dispatcher
from django_jobgroups.worker.shared_state import MAX_REPORT_BYTES, Command, Loop, SharedState
from django_jobgroups.worker.subprocesses import kill_descendants

THREAD_NAMES = {
    Loop.DISPATCHER: "MainThread",
    Loop.MAINTENANCE: "maintenance",
    Loop.EVENT_LOOP: event_loop.THREAD_NAME,
}
BLOCKED_AFTER_SECONDS = 0.5


def stall_seconds() -> float:
    """How long a loop may stand still. An unanswered query is given up sooner."""
    return max(3.5, conf().worker_timeout.total_seconds() * 2 / 3)


class Watchdog:
    def __init__(self, dispatcher: Dispatcher, shared: SharedState, supervisor_pid: int) -> None:
        self._dispatcher = dispatcher
        self._status = shared.status
        self._supervisor_pid = supervisor_pid
        self._ticks_seen = dict.fromkeys(Loop, 0)
        self._still_for = dict.fromkeys(Loop, 0.0)
        self._suspect: Claim | None = None
        self._suspected_for = self._warn_at = 0.0

    def start(self) -> None:
        start_essential_thread("watchdog", self._run)

    def _run(self) -> None:
        pools, status = self._dispatcher.pools, self._status
        while psutil.pid_exists(self._supervisor_pid):
            status.last_tick = time.monotonic()
            for loop, connection in self._dispatcher.loops.items():
                connection.watch()
                status.is_cut_off[loop] = connection.is_cut_off
                self._look_for_stall(loop, connection.ticks)
            self._look_for_stall(Loop.EVENT_LOOP, pools.aio.ticks)
            self._look_for_blocker()
            self._look_for_kept_connections()
            pools.watch(database_is_in_doubt=any(status.is_cut_off))
            if status.command != Command.WORK or pools.are_tainted():
                pools.nudge()
            time.sleep(WATCH_EVERY_SECONDS)
        exit_at_once(1)

    def _look_for_stall(self, loop: Loop, ticks: int) -> None:
        # A loop with no tick has not started yet.
        is_still = ticks and ticks == self._ticks_seen[loop]
        self._ticks_seen[loop] = ticks
        self._still_for[loop] = self._still_for[loop] + WATCH_EVERY_SECONDS if is_still else 0
        is_stalled = self._still_for[loop] > stall_seconds()
        if is_stalled and not self._status.is_stalled[loop]:
            name = loop.name.lower().replace("_", " ")
            heading = f"Its {name} has stood still for {stall_seconds():.0f} s, at:\n"
            stack = _stack_of(THREAD_NAMES[loop]).encode(errors="replace")
            self._status.stall_report = heading.encode() + stack[200 - MAX_REPORT_BYTES :]
        self._status.is_stalled[loop] = is_stalled

    def _look_for_blocker(self) -> None:
        """A loop that is merely busy is in another job's code at each look."""
        pools = self._dispatcher.pools
        is_still = self._still_for[Loop.EVENT_LOOP] > 0
        suspect = pools.aio.blocker() if is_still else None
        self._suspected_for += WATCH_EVERY_SECONDS
        if suspect is None or suspect is not self._suspect:
            self._suspect, self._suspected_for = suspect, 0.0
        is_blocked = self._suspected_for > BLOCKED_AFTER_SECONDS
        if is_blocked != pools.aio.is_blocked:
            pools.aio.is_blocked = is_blocked
            if suspect and is_blocked:
                self._dispatcher.warnings.append(
                    f"Job {suspect.id} {suspect.name!r} blocks the event loop, and so all other "
                    f"async jobs, at:\n{_stack_of(event_loop.THREAD_NAME, limit=5)}"
                )
            pools.nudge()

    def _look_for_kept_connections(self) -> None:
        if self._dispatcher.pools.aio.lacks_connections() and time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + REPEAT_WARNING_SECONDS
            self._dispatcher.warnings.append(
                "Async jobs are waiting to query: others keep all connections, in long calls or "
                "having changed their sessions. Raise --threads, or lower --async-jobs."
            )


def _stack_of(thread_name: str, limit: int | None = None) -> str:
    ids = [thread.ident or 0 for thread in threading.enumerate() if thread.name == thread_name]
    frame = frame_of(ids[0]) if ids else None
    return "".join(traceback.format_stack(frame, limit)) if frame else ""


def exit_at_once(status: int) -> NoReturn:
    """Leave without letting the jobs that still run, or their subprocesses, take another step."""
    with suppress(Exception):
        kill_descendants()
    os._exit(status)
