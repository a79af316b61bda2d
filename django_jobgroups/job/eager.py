"""``JOBGROUPS["EAGER"]``: running jobs where they are enqueued, once that has been committed."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from weakref import WeakSet

from django.conf import settings
from django.core.signals import setting_changed
from django.db.backends.base.base import BaseDatabaseWrapper
from django.dispatch import receiver
from django.utils.module_loading import import_string

from django_jobgroups import compat
from django_jobgroups.conf import conf
from django_jobgroups.db import database
from django_jobgroups.job.rows import enqueuing_job

_with_news: WeakSet[BaseDatabaseWrapper] = WeakSet()
_draining: WeakSet[BaseDatabaseWrapper] = WeakSet()
_workers: list[None] = []  # An entry for each that this process is part of.


def note_news() -> None:
    """There may be jobs to run. Run them now, or when the caller's own atomic blocks have ended."""
    if not conf().eager or _workers or enqueuing_job.get():
        return
    if (connection := database.connection()) not in _draining:
        _with_news.add(connection)
        _run_if_committed(connection, has_raised=False)


def as_one_step() -> AbstractContextManager[object]:
    """A block that is over, with its signals, before any job that it enqueues can run."""
    return database.atomic() if conf().eager else nullcontext()


@receiver(setting_changed)
def watch_atomic_blocks(**kwargs: object) -> None:
    """This has to precede a block, as a ``with`` statement keeps the exit that it began with."""
    given = getattr(settings, "JOBGROUPS", None)
    if isinstance(given, Mapping) and given.get("EAGER"):
        compat.after_atomic_blocks(_run_if_committed)


class Draining:
    """A block that runs all jobs by itself. A generator would refuse a frozen exception."""

    def __enter__(self) -> None:
        self._connection = database.connection()
        self._is_outermost = self._connection not in _draining
        _draining.add(self._connection)
        _with_news.discard(self._connection)

    def __exit__(self, *exception: object) -> None:
        if self._is_outermost:
            _draining.discard(self._connection)


@contextmanager
def in_a_worker() -> Iterator[None]:
    """A worker leaves new jobs to its slots."""
    _workers.append(None)
    try:
        yield
    finally:
        _workers.pop()


def _run_if_committed(connection: BaseDatabaseWrapper, has_raised: bool) -> None:
    if connection in _with_news and not compat.is_in_own_atomic_block(connection):
        _with_news.discard(connection)
        if conf().eager and not has_raised:
            import_string("django_jobgroups.testing.drain")()
