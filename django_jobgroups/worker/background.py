"""Starting the threads that a worker cannot do without."""

import os
from collections.abc import Callable

from django_jobgroups.compat.worker import DaemonThread
from django_jobgroups.utils.logs import logger


def start_essential_thread(name: str, function: Callable[[], object]) -> None:
    """Start a thread whose death takes the process along, for the supervisor to replace."""

    def run() -> None:
        try:
            function()
        except BaseException:
            logger.exception("The worker's %s thread died.", name)
            os._exit(1)

    DaemonThread(target=run, name=name).start()
