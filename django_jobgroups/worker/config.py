"""A worker's options, and how a supervisor hands them to a new process before its apps load."""

import os
import signal
import sys
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import msgspec
from django import db

VARIABLE = "JOBWORKER_PROCESS"


class Identity(msgspec.Struct):
    """A worker process's row, and the name that its transactions carry."""

    id: int
    application_name: str
    rank: int  # The id of its supervisor's first row, which orders supervisors without a clock.


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    queues: tuple[str, ...] = ()  # Empty for all.
    processes: int = 1
    threads: int = 4
    async_jobs: int | None = None  # By default, as many as there are threads.
    burst: bool = False
    grace: float = 25
    max_jobs: int | None = None
    max_memory: int | None = None  # In megabytes.
    verbosity: int = 1
    quarantine: bool = False

    @property
    def slots(self) -> int:
        """How many jobs a process runs at once."""
        return self.threads + (self.async_jobs or self.threads)

    def for_quarantine(self) -> Self:
        """A process that runs suspects one at a time, so that a crash has one possible cause."""
        return replace(self, quarantine=True, threads=1, async_jobs=1, burst=True)

    def __str__(self) -> str:
        queues = ", ".join(map(repr, self.queues)) or "all"
        return f"queues: {queues}; processes: {self.processes}; threads: {self.threads}"


class Launch(msgspec.Struct):
    config: WorkerConfig
    identity: Identity
    supervisor_pid: int
    shared_state_path: str
    # Under a test runner, the supervisor's databases are not those of the settings module.
    database_names: dict[str, str]
    python_path: str | None

    def environment(self) -> dict[str, str]:
        as_json = msgspec.json.encode(self).decode()
        return {**os.environ, VARIABLE: as_json, "PYTHONPATH": os.pathsep.join(sys.path)}


@cache
def own_launch() -> Launch | None:
    """This process's launch, if it is a worker's. Its jobs' subprocesses inherit none of it."""
    if VARIABLE not in os.environ:
        return None
    launch = msgspec.json.decode(os.environ.pop(VARIABLE), type=Launch)
    os.environ.pop("PYTHONPATH", None)
    if launch.python_path is not None:
        os.environ["PYTHONPATH"] = launch.python_path
    return launch


def before_apps_load() -> None:
    if launch := own_launch():
        for alias, name in launch.database_names.items():
            db.connections.settings[alias]["NAME"] = name
    elif os.getpid() == 1 and sys.argv[1:2] == ["jobworker"]:
        # A container's first process gets no signal that it has no handler for.
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
