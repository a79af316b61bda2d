"""The process's one event loop."""

import asyncio
import os
import threading

from django_jobgroups.execution.calls import BlockingThreads
from django_jobgroups.utils.logs import logger

THREAD_NAME = "event-loop"

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process id, as a fork has no loop thread.
_starting = threading.Lock()


def event_loop() -> asyncio.AbstractEventLoop:
    """The process's event loop. It starts at the first call, and lasts as long as the process."""
    with _starting:
        if not (loop := _loops.get(os.getpid())):
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            loop.set_default_executor(BlockingThreads.of_this_process())
            threading.Thread(target=_run, args=[loop], name=THREAD_NAME, daemon=True).start()
        return loop


def _run(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        try:
            loop.run_forever()
        except (SystemExit, KeyboardInterrupt):
            logger.exception("A task tried to end the event loop, which other jobs share.")
