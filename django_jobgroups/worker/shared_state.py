"""Memory shared by a worker process and its supervisor.

The supervisor can read it while a job holds the process's GIL, and after the process has died.
"""

import mmap
import time
from ctypes import Structure, c_bool, c_char, c_double, c_int, c_int64, sizeof
from enum import IntEnum
from typing import IO

MAX_REPORT_BYTES = 4000

# A job that is still there this long after its timeout cannot be interrupted.
STUCK_AFTER_SECONDS = 1.0


class Command(IntEnum):
    WORK = 0
    RETIRE = 1  # Claim no more, and leave when the running jobs have finished.
    STOP = 2  # The same, and ask the jobs to stop.
    QUIT = 3  # Leave now.


class Phase(IntEnum):
    STARTING = 0
    WORKING = 1
    RETIRING = 2  # Claims no more, so a successor may start.
    LEAVING = 3
    DRAINED = 4  # Leaving, because a burst has found nothing more to run.


class Loop(IntEnum):
    """The loops without which a process gets no work done."""

    DISPATCHER = 0
    MAINTENANCE = 1
    EVENT_LOOP = 2


class Status(Structure):
    _fields_ = [
        # Written by the supervisor. All times are the monotonic clock's.
        ("command", c_int),
        ("may_retire", c_bool),
        ("lease_ends_at", c_double),
        # Written by the process.
        ("phase", c_int),
        ("last_tick", c_double),  # When Python last ran there.
        ("has_no_thread", c_bool),  # No job thread can get a connection.
        ("is_cut_off", c_bool * len(Loop)),
        ("is_stalled", c_bool * len(Loop)),
        ("stall_report", c_char * MAX_REPORT_BYTES),
    ]


class SharedState:
    def __init__(self, slots: int, file: IO[bytes] | None = None) -> None:
        """Map the file, which both processes open. Without one, nothing is shared."""
        size = sizeof(Status) + 16 * slots
        if file:
            file.truncate(size)
        memory = mmap.mmap(file.fileno() if file else -1, size)
        self.status = Status.from_buffer(memory)
        # For each slot: the job it runs, or 0, and when that times out.
        self.job_ids = (c_int64 * slots).from_buffer(memory, sizeof(Status))
        self.deadlines = (c_double * slots).from_buffer(memory, sizeof(Status) + 8 * slots)

    def give(self, command: Command) -> None:
        self.status.command = max(self.status.command, command)

    def running(self) -> set[int]:
        return set(self.job_ids) - {0}

    def stuck(self, as_of: float | None = None) -> set[int]:
        limit = (time.monotonic() if as_of is None else as_of) - STUCK_AFTER_SECONDS
        slots = zip(self.job_ids, self.deadlines, strict=True)
        return {job_id for job_id, deadline in slots if job_id and deadline < limit}
