"""What a supervisor tells a new process, and what has to happen before the apps are loaded."""

import os
import signal
import sys
from functools import cache

import msgspec
from django import db

from django_jobgroups.store.types import Identity
from django_jobgroups.worker.config import WorkerConfig

VARIABLE = "JOBWORKER_PROCESS"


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
    """None unless this is a worker process. The programs that its jobs start inherit none of it."""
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
