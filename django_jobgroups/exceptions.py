"""The exceptions that jobs raise, and that their hooks and callers can get."""

from datetime import timedelta

from django_jobgroups.utils.validation import check_delay


class InvalidArguments(ValueError):
    """A job's arguments would not reach it unchanged, or cannot be loaded."""


class MissingInstance(InvalidArguments):
    """A model instance among a job's arguments is not in its database."""

    database = ""


class GroupClosed(Exception):
    """The group takes no more jobs from this caller."""


class Snooze(Exception):
    """Raise in a job to run it again later without using an attempt.

    With ``whole_key``, no other job of that key starts for that long either. True is the first.
    """

    whole_key: bool | str = False

    def __init__(self, delay: timedelta, *, whole_key: bool | str = False) -> None:
        check_delay("A snooze", delay)
        super().__init__(delay)
        self.delay = delay
        self.whole_key = whole_key


class Retry(Exception):
    """An error with its own delay. It uses an attempt, whatever ``retry_on`` says."""

    def __init__(self, delay: timedelta) -> None:
        check_delay("A retry's delay", delay)
        super().__init__(delay)
        self.delay = delay

    def __str__(self) -> str:
        return f"The job asked to run again in {self.delay}."


class PermanentError(Exception):
    """Raise in a job to fail it at once, whatever attempts it has left."""


class InvalidResult(PermanentError):
    """A ``keep_result`` job returned a value that would not come back unchanged."""


class UnknownJob(PermanentError):
    """For a whole day, workers have not known the job's name, or one of its stored fields."""


class WorkerCrashed(PermanentError):
    """The job killed its process several times while it ran alone."""


class JobInterrupted(PermanentError):
    """An ``at_most_once`` job was started, and nobody knows how far it got."""


class JobTimeout(Exception):
    """The attempt ran for longer than ``Meta.timeout``."""


class Stopping(BaseException):
    """Unwinds a job that is cancelled or handed back; ``except Exception`` must not catch it."""


class ClaimLost(BaseException):
    """The job was taken from this worker, which was presumed dead."""
