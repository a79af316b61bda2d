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

    def __init__(self, folder, *args, settings=None, env=None):
        settings = {"DATABASES": {"default": database_settings()}, **(settings or {})}
        as_json = json.dumps(settings, default=lambda delta: {"seconds": delta.total_seconds()})
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".log", delete=False) as log:
            self._log_path = Path(log.name)
            self.process = subprocess.Popen(
                [sys.executable, "-m", "django", *map(str, args)],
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
        self.signal_all(signal.SIGKILL)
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

    def signal_all(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def children(self):
        """A supervisor's live worker processes."""
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.Error):
                if "--multiprocessing-fork" in child.cmdline():
                    found.append(child)
        return found
