import ctypes
import fcntl
import os
from datetime import timedelta

from django_jobgroups import Job, current_job, hooks
from django_jobgroups.models import JobRecord
from tests.support.marks import mark, marks, path_of, wait_for
from tests.support.waiting import eventually
from tests.testapp.models import note


class Watched(Job):
    """Marks its starts, and notes its errors. It has one attempt, so a lost attempt fails it."""

    label: str

    class Meta:
        max_attempts = 1

    def perform(self):
        mark(self.label)
        self.work()
        note(f"done {self.label}")

    def work(self):
        pass

    def retry_delay(self, attempt):
        return timedelta(0)

    @hooks.before_job_attempt
    def enter(self):
        current_job().metadata["is_inside"] = True

    @hooks.after_job_attempt
    def leave(self):
        current_job().metadata["is_inside"] = False

    @hooks.after_job_failure
    def report(self, error):
        assert current_job().metadata["is_inside"]
        note(f"failed {self.label}: {type(error).__name__}")


class Wait(Watched):
    """Runs until the test marks "go", for all jobs, for this label or for this process."""

    def work(self):
        go_aheads = ["go", f"go {self.label}", f"go {os.getpid()}"]
        eventually(lambda: any(map(marks, go_aheads)), 100)


class AtomicWait(Wait):
    class Meta:
        atomic = True

    def perform(self):
        note(f"wrote {self.label}")
        super().perform()


class Payment(Wait):
    class Meta:
        at_most_once = True
        max_attempts = 10


class Meet(Watched):
    """Waits for others with its label, which shows that each had a thread to itself."""

    count: int

    def work(self):
        wait_for(self.label, times=self.count)


class CCall(Watched):
    """Stays in a C function while the test has `locked("c call")`."""

    holds_gil: bool

    def work(self):
        libc = (ctypes.PyDLL if self.holds_gil else ctypes.CDLL)(None)
        with path_of("c call").open("a") as file:
            libc.flock(file.fileno(), fcntl.LOCK_SH)


def wait_until_none_is_left():
    """Wait until every job has succeeded or failed."""
    eventually(lambda: not JobRecord.objects.exclude(state="failed").exists())
