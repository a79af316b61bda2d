"""Notes between a test and its jobs. They are files, and so survive rollbacks and outages."""

import fcntl
import os
from contextlib import contextmanager
from pathlib import Path

from tests.support.waiting import eventually


def path_of(label):
    return Path(os.environ["TEST_MARKS"], label)


def mark(label):
    with path_of(label).open("a") as file:
        file.write(f"{os.getpid()}\n")


def marks(label):
    """The process that made each mark."""
    path = path_of(label)
    return [int(pid) for pid in path.read_text().split()] if path.exists() else []


def wait_for(*labels, times=1):
    eventually(lambda: all(len(marks(label)) >= times for label in labels), 100)


@contextmanager
def locked(label):
    """Keep jobs inside a C call for the length of the block."""
    with path_of(label).open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
