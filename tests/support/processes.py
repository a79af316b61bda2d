import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
from django.db import connection

from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]


def database_settings(**changes):
    """The test database as an entry of DATABASES."""
    names = ("ENGINE", "NAME", "USER", "PASSWORD", "HOST", "PORT", "OPTIONS")
    return {**{name: connection.settings_dict[name] for name in names}, **changes}


class Manage:
    """A management command in a process group of its own, with tests.settings plus `settings`."""

    def __init__(self, folder, *args, settings=None, env=None, program=None):
        settings = {"DATABASES": {"default": database_settings()}, **(settings or {})}
        as_json = json.dumps(settings, default=lambda delta: {"seconds": delta.total_seconds()})
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".log", delete=False) as log:
            self._log_path = Path(log.name)
            self.process = subprocess.Popen(
                [*(program or [sys.executable, "-m", "django"]), *map(str, args)],
                cwd=ROOT,
                env={
                    **os.environ,
                    "DJANGO_SETTINGS_MODULE": "tests.settings",
                    "TEST_SETTINGS": as_json,
                    "PYTHONUNBUFFERED": "1",
                    **(env or {}),
                },
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self.process.poll() is None:
            self.signal_all(signal.SIGKILL)
        self.signal_group(signal.SIGKILL)
        self.process.wait()
        print(self.output)  # pytest shows it if the test failed.

    @property
    def output(self):
        return self._log_path.read_text(errors="replace")

    def wait_for_output(self, text):
        eventually(lambda: text in self.output)

    def wait(self):
        """Return the exit status."""
        return self.process.wait(60)

    def stop(self):
        self.process.terminate()
        return self.wait()

    def signal_group(self, number):
        """As a terminal does for Ctrl-C."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def signal_all(self, number):
        """As a service manager does, or the loss of the machine."""
        with suppress(psutil.Error):
            descendants = psutil.Process(self.process.pid).children(recursive=True)
            self.signal_group(number)
            for process in descendants:
                with suppress(psutil.Error):
                    process.send_signal(number)

    def children(self):
        return worker_processes_of(self.process.pid)


def worker_processes_of(supervisor_pid):
    found = []
    with suppress(psutil.Error):
        for child in psutil.Process(supervisor_pid).children():
            with suppress(psutil.Error):
                if child.cmdline()[-2:] == ["jobworker", "--skip-checks"]:
                    found.append(child)
    return found
