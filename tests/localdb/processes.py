"""Find out what a cluster's users have left running."""

import time
from contextlib import suppress

import psutil


def processes_using(directory):
    """The server works inside its folder; the janitor names it on its command line."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if str(directory) in " ".join([process.cwd(), *process.cmdline()]):
                found.append(process)
    return found


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
