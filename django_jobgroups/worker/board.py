"""Memory shared by a worker process and its supervisor.

The supervisor can read it while a job holds the process's GIL, and after the process has died.
"""

import time
from ctypes import Structure, c_bool, c_double, c_int, c_int64
from enum import IntEnum
from multiprocessing.sharedctypes import RawArray, RawValue


class Order(IntEnum):
    WORK = 0
    STOP = 1  # Claim no more, and leave when the running jobs have finished.
    QUIT = 2  # Leave now.


class Phase(IntEnum):
    STARTING = 0
    WORKING = 1
    RETIRING = 2  # Claims no more, so a successor may start.
    LEAVING = 3
    DRAINED = 4  # Leaving, because a burst has found nothing more to run.


class Status(Structure):
    _fields_ = [("order", c_int), ("phase", c_int), ("pulse", c_double), ("is_cut_off", c_bool)]


class Board:
    # A job that is still there this long after its timeout cannot be interrupted.
    STUCK_AFTER = 1.0

    def __init__(self, threads: int) -> None:
        self.status = RawValue(Status)
        # For each thread: the job it runs, or 0, and when that times out on the monotonic clock.
        self.job_ids = RawArray(c_int64, threads)
        self.deadlines = RawArray(c_double, threads)

    def running(self) -> set[int]:
        return set(self.job_ids) - {0}

    def stuck(self, for_seconds: float = 0) -> set[int]:
        limit = time.monotonic() - self.STUCK_AFTER - for_seconds
        slots = zip(self.job_ids, self.deadlines, strict=True)
        return {job_id for job_id, deadline in slots if job_id and deadline < limit}
