"""A job's programs. They inherit a lock on the job's file, which is free once the last is dead."""

import fcntl
import os
import subprocess
import time
from pathlib import Path

from django_jobgroups import current_job
from tests.chaos import journal

# A shell and its child, since killing only the program that the job knows of is not enough.
COMMAND = ["sh", "-c", "sleep 60 & wait"]

# A killed program keeps its lock until it gets the processor to die on.
DYING_SECONDS = 0.5


def start() -> subprocess.Popen[bytes]:
    with _file_of(current_job().id).open("a") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        program = subprocess.Popen(COMMAND, pass_fds=[file.fileno()])
        file.write(f"{os.getpid()}\n")
    journal.note("program", job_id=current_job().id)
    return program


def starters(job_id: int) -> list[int]:
    """The worker process of each start of the job's program."""
    path = _file_of(job_id)
    return [int(pid) for pid in path.read_text().split()] if path.exists() else []


def look_for_survivors() -> None:
    job_id = current_job().id
    with _file_of(job_id).open("a") as file:
        for _ in range(10):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except BlockingIOError:
                time.sleep(DYING_SECONDS / 10)
    journal.note("survivor", job_id=job_id)


def _file_of(job_id: int) -> Path:
    return journal.path_of(f"programs-{job_id}")
