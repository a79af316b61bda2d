"""``jobworker --reload``: a parent watches the files and restarts the real command.

Django's own restarter kills its child on a signal, which would leave running jobs claimed.
Here the child ignores signals and reads its orders from a pipe: each byte is a request to stop,
and the pipe's end means "now", so that it also stops cleanly if the parent is killed.
"""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import settings
from django.utils import autoreload

from django_jobgroups.utils.logs import logger
from django_jobgroups.worker.background import start_essential_thread
from django_jobgroups.worker.supervisor.main import Supervisor

CHILD_VARIABLE = "JOBWORKER_RELOADED"
RELOAD_GRACE_SECONDS = 2.0
TICK_SECONDS = 0.1


def is_child() -> bool:
    return CHILD_VARIABLE in os.environ


def obey_parent(supervisor: Supervisor) -> None:
    def read_orders() -> None:
        while os.read(sys.stdin.fileno(), 1):
            supervisor.request_stop()
        supervisor.request_stop(at_once=True)

    start_essential_thread("orders", read_orders)


class Restarter:
    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._has_changed = False
        self._is_stopping = False

    def request_stop(self) -> None:
        self._is_stopping = True
        self._ask_child_to_stop()

    def run(self) -> None:
        self._watch_files()
        while not self._is_stopping:
            self._has_changed = False
            self._run_child()
            if not (self._has_changed or self._is_stopping):
                logger.error("The worker has exited. It will start again when a file changes.")
            while not (self._has_changed or self._is_stopping):
                time.sleep(TICK_SECONDS)

    def _run_child(self) -> None:
        environment = {**os.environ, CHILD_VARIABLE: "true"}
        command = autoreload.get_child_arguments()
        # Leaving the block closes the pipe and waits.
        with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, bufsize=0) as child:
            self._child = child
            if self._is_stopping:
                return
            while child.poll() is None and (self._is_stopping or not self._has_changed):
                time.sleep(TICK_SECONDS)
            self._ask_child_to_stop()
            with suppress(subprocess.TimeoutExpired):
                child.wait(RELOAD_GRACE_SECONDS)

    def _ask_child_to_stop(self) -> None:
        if self._child and self._child.stdin:
            with suppress(OSError, ValueError):  # It has gone already.
                self._child.stdin.write(b".")

    def _watch_files(self) -> None:
        reloader = autoreload.get_reloader()
        # Django watches imported modules, but this process never imports the newer ones.
        for folder in _project_packages():
            reloader.watch_dir(folder, "**/*.py")
        autoreload.file_changed.connect(self._note_change, weak=False)
        start_essential_thread("reloader", lambda: reloader.run(threading.main_thread()))

    def _note_change(self, file_path: Path, **kwargs: Any) -> bool:
        logger.info("%s changed; reloading within %g s.", file_path, RELOAD_GRACE_SECONDS)
        self._has_changed = True
        return True  # Otherwise Django would exit.


def _project_packages() -> set[Path]:
    folders = {Path(app.path) for app in apps.get_app_configs()}
    package = sys.modules.get(str(settings.SETTINGS_MODULE).rpartition(".")[0])
    folders.update(map(Path, getattr(package, "__path__", ())))
    return {
        folder for folder in folders if not {"site-packages", "dist-packages"} & {*folder.parts}
    }
