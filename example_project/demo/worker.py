import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from example_project.database import REPOSITORY


@contextmanager
def running_worker() -> Iterator[subprocess.Popen[bytes]]:
    """Run `manage.py jobworker`, as one would in a second terminal."""
    command = ["jobworker", "--processes=2", "--verbosity=0"]
    with subprocess.Popen([sys.executable, REPOSITORY / "manage.py", *command]) as worker:
        try:
            yield worker
        finally:
            worker.terminate()
            worker.wait()
