import os
import threading
from collections.abc import Callable

from django_jobgroups.utils.logs import logger


class DaemonThread(threading.Thread):
    """A daemon whose own threads are none, so the process waits for those that a job starts."""

    _has_begun = False

    @property
    def daemon(self) -> bool:  # type: ignore[override]
        return not self._has_begun

    def run(self) -> None:
        self._has_begun = True
        super().run()


def start_essential_thread(name: str, function: Callable[[], object]) -> None:
    """Start a thread whose death takes the process along, for the supervisor to replace."""

    def run() -> None:
        try:
            function()
        except BaseException:
            logger.exception("The worker's %s thread died.", name)
            os._exit(1)

    DaemonThread(target=run, name=name).start()
