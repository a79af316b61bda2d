"""The subprocesses that jobs start. A job that is cut short takes its own along."""

from contextlib import suppress

import psutil

FORGET_ENDED_ABOVE = 1000


class Subprocesses:
    """The subprocesses of one attempt."""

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
