"""The programs that jobs start. A job that is cut short takes its own along."""

import subprocess
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from multiprocessing.process import BaseProcess
from typing import Any

import psutil

from django_jobgroups import compat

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

    def are_running(self) -> bool:
        return any(process.is_running() for process in list(self._processes))

    def kill(self) -> None:
        for process in list(self._processes):
            if process.is_running():  # And its id has not been given to another.
                kill_tree(process.pid)


def report_new_programs(report: Callable[[int], None]) -> None:
    """The system cannot say which thread or task started a program, so Python has to."""

    open_program, start_process = subprocess.Popen.__init__, BaseProcess.start

    @wraps(open_program)
    def open_and_report(program: Any, *args: Any, **kwargs: Any) -> None:
        open_program(program, *args, **kwargs)
        report(program.pid)

    @wraps(start_process)
    def start_and_report(process: Any) -> None:
        may_be_shared = compat.serves_a_pool(process)  # Then it runs other jobs' calls too.
        start_process(process)
        if not may_be_shared:
            report(process.pid)

    subprocess.Popen.__init__ = open_and_report  # type: ignore[method-assign,assignment]
    BaseProcess.start = start_and_report  # type: ignore[method-assign,assignment]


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
