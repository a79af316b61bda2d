"""The supervisor's handle on one worker process."""

import os
import signal
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from django import db

from django_jobgroups.conf import conf
from django_jobgroups.utils.logs import logger
from django_jobgroups.worker.config import Identity, Launch, WorkerConfig
from django_jobgroups.worker.shared_state import Command, Loop, Phase, SharedState
from django_jobgroups.worker.supervisor.process_group import ProcessGroup

# The time to write down finished jobs, after which a process that was told to quit is killed.
QUIT_SECONDS = 1.5
# The time for worker_stopped receivers and exit handlers.
EXIT_SECONDS = 10.0
# Python has not run in a process whose last tick is this old.
SILENT_AFTER_SECONDS = 2.0
# A process that takes longer to load the project has hung in it.
START_SECONDS = 300.0

# It can be written to in a container whose other folders cannot.
MEMORY_FOLDER = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None

NEVER = float("inf")


class Child:
    def __init__(self, config: WorkerConfig, identity: Identity) -> None:
        self.worker_id = identity.id
        self.is_quarantine = config.quarantine
        self.timed_out: set[int] = set()
        self.may_miss_jobs = False
        self._quit_at = self._frozen_since = NEVER
        self._was_killed = False
        self._reported: set[int] = set()
        self._patience = conf().worker_timeout.total_seconds()
        self._started_at = time.monotonic()
        with tempfile.NamedTemporaryFile(
            prefix="jobworker-", dir=MEMORY_FOLDER, delete=False
        ) as file:
            self.shared = SharedState(config.slots, file)
        self._shared_path = Path(file.name)
        self.renew_lease(self._started_at)
        names = {
            alias: str(db.connections[alias].settings_dict["NAME"] or "")
            for alias in db.connections
        }
        launch = Launch(config, identity, os.getpid(), file.name, names, os.getenv("PYTHONPATH"))
        self.group = ProcessGroup(launch.environment())
        self.pid = self.group.process.pid

    @property
    def phase(self) -> Phase:
        return Phase(self.shared.status.phase)

    @property
    def exit_status(self) -> int | None:
        return self.group.process.poll()

    @property
    def is_retiring(self) -> bool:
        """Whether the process needs a successor, although it is still there."""
        is_told = self.shared.status.command >= Command.RETIRE
        return is_told or self.phase in (Phase.RETIRING, Phase.LEAVING)

    def renew_lease(self, asked_at: float) -> None:
        self.shared.status.lease_ends_at = asked_at + self._patience

    def stop(self, grace: float) -> None:
        self.shared.give(Command.STOP)
        self._quit_at = min(self._quit_at, time.monotonic() + grace)

    def kill(self) -> None:
        self._was_killed = True
        self.group.kill()

    def is_well(self) -> bool:
        status = self.shared.status
        if self.phase == Phase.STARTING:
            return time.monotonic() < self._started_at + self._patience
        if self._frozen_since != NEVER or status.has_no_thread:
            return False
        loops = [Loop.DISPATCHER] if self.is_retiring else Loop
        return not any(status.is_cut_off[loop] or status.is_stalled[loop] for loop in loops)

    def enforce_deadlines(self) -> None:
        now, shared = time.monotonic(), self.shared
        self._frozen_since = min(self._frozen_since, now) if self._is_frozen() else NEVER
        if now > self._frozen_since + self._patience:
            logger.error("Process %s is frozen; replacing it.", self.pid)
            self.kill()
        elif self.phase == Phase.STARTING and now > self._started_at + START_SECONDS:
            logger.error("Process %s has hung while loading the project; replacing it.", self.pid)
            self.kill()
        elif self._is_silent() and shared.stuck() - shared.stuck(as_of=shared.status.last_tick):
            # A job that was stuck while Python still ran is not the one that holds the GIL.
            logger.error("Process %s holds the GIL past a job's timeout; replacing it.", self.pid)
            self.kill()
        if self.phase >= Phase.LEAVING:
            self._quit_at = min(self._quit_at, now + EXIT_SECONDS)
        if now >= self._quit_at:
            shared.give(Command.QUIT)
        if now >= self._quit_at + QUIT_SECONDS:
            self.kill()

    def report_stuck_jobs(self) -> None:
        """Log stuck jobs here, since one may have a lock that its own process's logging needs."""
        for job_id in self.shared.stuck() - self._reported:
            self._reported.add(job_id)
            logger.error(
                "Job %d is past its timeout and cannot be interrupted. It ends with process %s, "
                "once the jobs beside it have finished.",
                job_id,
                self.pid,
            )

    def replace_if_stalled(self) -> bool:
        """Retire a stalled process, or kill it if its dispatcher cannot even finish its jobs."""
        status = self.shared.status
        is_fatal = status.is_stalled[Loop.DISPATCHER]
        if self._was_killed or not (is_fatal or (any(status.is_stalled) and not self.is_retiring)):
            return False
        report = status.stall_report.decode(errors="replace")
        logger.error("Process %s has stalled; replacing it. %s", self.pid, report)
        self.shared.give(Command.RETIRE)
        if is_fatal:
            self.kill()
        return True

    def note_end(self) -> None:
        self.timed_out = self.shared.stuck()  # Now, as an outage may delay the jobs' release.
        self.group.close()
        self._shared_path.unlink(missing_ok=True)

    def cause_of_crash(self) -> str | None:
        """How the process died, unless it left by itself or was made to."""
        if self._was_killed or self.phase >= Phase.LEAVING:
            return None
        code = self.exit_status or 0
        if code >= 0:
            return f"exited with status {code}"
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"

    def _is_silent(self) -> bool:
        return bool(time.monotonic() > self.shared.status.last_tick + SILENT_AFTER_SECONDS)

    def _is_frozen(self) -> bool:
        """Whether the process is silent, and not because a job holds the GIL."""
        if self.phase == Phase.STARTING or not self._is_silent():
            return False
        with suppress(psutil.Error):
            if psutil.Process(self.pid).status() == psutil.STATUS_STOPPED:
                return True
        return not self.shared.running()
