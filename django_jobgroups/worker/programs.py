"""The programs that jobs start. A job that is cut short takes its own along."""

import subprocess
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from multiprocessing.process import BaseProcess
from typing import Any

import psutil

FORGET_ENDED_ABOVE = 1000


class Programs:
    """Those of one attempt."""

    def __init__(self) -> None:
        self.any_were_started = False
        self._processes: list[psutil.Process] = []

    def add(self, pid: int) -> None:
        self.any_were_started = True
        if len(self._processes) > FORGET_ENDED_ABOVE:
            self._processes = [process for process in self._processes if process.is_running()]
        with suppress(psutil.Error):
            self._processes.append(psutil.Process(pid))

    def kill(self) -> None:
        for process in list(self._processes):
            if process.is_running():  # And its id has not been given to another.
                kill_tree(process.pid)


def report_new_programs(report: Callable[[int], None]) -> None:
    """The system cannot say which thread or task started a program, so Python has to."""

    def reporting(start: Callable[..., None]) -> Any:
        @wraps(start)
        def start_and_report(self: Any, *args: Any, **kwargs: Any) -> None:
            start(self, *args, **kwargs)
            report(self.pid)

        return start_and_report

    subprocess.Popen.__init__ = reporting(subprocess.Popen.__init__)  # type: ignore[method-assign]
    BaseProcess.start = reporting(BaseProcess.start)  # type: ignore[method-assign]


def kill_descendants() -> None:
    for child in psutil.Process().children():
        kill_tree(child.pid)


def kill_tree(pid: int) -> None:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        process.suspend()  # So that it starts no other meanwhile.
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error):
                member.kill()
