import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.localdb.processes import processes_using, wait_until

REPOSITORY = Path(__file__).parents[2]


class Example:
    """Runs the example's commands as a user would, on a local cluster in the given folder."""

    def __init__(self, directory):
        self.directory = directory
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("DATABASE_URL", "DJANGO_", "PYTEST_"))
        } | {"LOCALDB_PARENT": str(directory)}

    @contextmanager
    def start(self, *arguments):
        with subprocess.Popen(
            [sys.executable, *arguments],
            cwd=REPOSITORY,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    process.terminate()
                    process.communicate()

    def run(self, *arguments, status=0):
        with self.start(*arguments) as process:
            output, _ = process.communicate()
        assert process.returncode == status, output
        return output

    def manage(self, *arguments, status=0):
        return self.run("manage.py", *arguments, status=status)

    def processes(self):
        """The cluster's own, and every descendant of a command: those inherit the variable."""
        found = processes_using(self.directory)
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("LOCALDB_PARENT") == str(self.directory):
                    found.append(process)
        return found


@pytest.fixture
def example():
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o755)  # as root, the server runs under another account
        example = Example(Path(name))
        yield example
        wait_until(lambda: not example.processes())
