"""The jobs that many tests share."""

from datetime import timedelta

from django_jobgroups import Job, PermanentError, current_job
from tests.support.waiting import eventually
from tests.testapp.models import note, notes


class Noop(Job):
    def perform(self):
        pass


class Note(Job):
    label: str

    def perform(self):
        note(self.label)


class Fail(Job):
    """Fails for good, until the test notes "mended"."""

    label: str = "fail"

    def perform(self):
        if not notes("mended"):
            raise PermanentError(self.label)
        note(self.label)


class Flaky(Job):
    label: str = "flaky"
    errors: int = 1
    delay: timedelta = timedelta(0)

    def perform(self):
        if current_job().attempt <= self.errors:
            raise ValueError(self.label)
        note(self.label)

    def retry_delay(self, attempt):
        return self.delay


class Gate(Job):
    """Runs until the test calls `open_gate`, and then succeeds, raises or fails."""

    label: str = "gate"
    then: str = "succeed"

    def perform(self):
        note(f"entered {self.label}")
        eventually(lambda: {f"open {self.label}", "open *"}.intersection(notes("open")), 100)
        if self.then == "raise":
            raise ValueError(self.label)
        if self.then == "fail":
            raise PermanentError(self.label)
        note(f"passed {self.label}")

    def retry_delay(self, attempt):
        return timedelta(0)


def wait_at_gate(*labels):
    eventually(
        lambda: {f"entered {label}" for label in labels or ["gate"]} <= set(notes("entered"))
    )


def open_gate(label="*"):
    note(f"open {label}")
