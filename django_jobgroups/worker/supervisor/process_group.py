"""Starting a worker process in a group of its own, so that its jobs' subprocesses end with it."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from django.core.management import get_commands

from django_jobgroups.worker.subprocesses import kill_tree

# Leads the group, and kills it when the supervisor's end of the pipe closes, however that comes
# about. Unlike a thread of the worker process, it can act while a job holds the GIL.
GUARD = """
import os, signal
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
    signal.signal(number, signal.SIG_IGN)
os.read(0, 1)
os.killpg(0, signal.SIGKILL)
"""


class ProcessGroup:
    def __init__(self, environment: dict[str, str]) -> None:
        command = [*_management_command_line(), "jobworker", "--skip-checks"]
        self._guard: subprocess.Popen[bytes] | None = None
        if sys.platform != "win32":
            guard = [sys.executable, "-I", "-S", "-c", GUARD]
            self._guard = subprocess.Popen(guard, stdin=subprocess.PIPE, process_group=0)
        self.process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            process_group=self._guard.pid if self._guard else None,
        )

    def pids(self) -> set[int]:
        return {process.pid for process in (self.process, self._guard) if process}

    def kill(self) -> None:
        if self.process.returncode is None:
            kill_tree(self.process.pid)  # Some subprocesses leave the group.
        if sys.platform != "win32" and self._guard:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, signal.SIGKILL)

    def close(self) -> None:
        """Once the process has ended, end whatever it left running."""
        self.kill()
        if self._guard:
            self._guard.communicate()
            self._guard = None


def reap_adopted(own_pids: set[int]) -> None:
    """A container's first process inherits every orphan, and has to collect each that ends."""
    if sys.platform == "linux" and os.getpid() == 1:
        with suppress(ChildProcessError):
            without_reaping = os.WEXITED | os.WNOHANG | os.WNOWAIT
            while (
                ended := os.waitid(os.P_ALL, 0, without_reaping)
            ) and ended.si_pid not in own_pids:
                os.waitpid(ended.si_pid, 0)


def _management_command_line() -> list[str]:
    """The way in which this process was started, so that whatever ``manage.py`` sets up holds."""
    arguments = sys.argv[1:]
    is_command = arguments and arguments[0] in get_commands()
    if not is_command or sys.orig_argv[-len(arguments) :] != arguments:
        return [sys.executable, "-m", "django"]
    *options, program = sys.orig_argv[1 : -len(arguments)]
    script = getattr(sys.modules["__main__"], "__file__", "")
    # The working directory may have changed since.
    return [
        sys.executable,
        *options,
        script if Path(script).name == Path(program).name else program,
    ]
