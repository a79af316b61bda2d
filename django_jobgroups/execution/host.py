"""What an attempt needs from the place where it runs. These defaults are the test helpers'."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from django_jobgroups.execution.bridge import Bridge
from django_jobgroups.execution.connections import Connections
from django_jobgroups.execution.event_loop import THREAD_NAME
from django_jobgroups.store import sessions
from django_jobgroups.store.jobs import long_jobs, running
from django_jobgroups.store.jobs.running import Query
from django_jobgroups.store.types import Claim

T = TypeVar("T")


class TimeIsUp(BaseException):
    """Raised inside a job that has run out of time; ``except Exception`` must not catch it."""


class Timer:
    """Measures one attempt at a time against its timeout. This one never expires."""

    has_expired = False
    bridge: Bridge | None = None  # Of an async job, whose steps are cancelled instead.

    def arm(self, seconds: float) -> None:
        """After that long, ``TimeIsUp`` may be raised anywhere in the attempt, once."""

    def disarm(self) -> None:
        pass

    def extend(self, seconds: float = 0) -> None:
        """Give what follows the outcome its own time."""


class Host:
    def __init__(self) -> None:
        self.connections = Connections()
        self.timer = Timer()
        self.access = sessions.current_access()  # Before a job can change it.

    def is_stopping(self) -> bool:
        return False

    def may_be_presumed_dead(self) -> bool:
        """Whether another worker could have taken this one's jobs."""
        return False

    def ask(self, query: Query[T], claim: Claim) -> T:
        """Run one of the worker's own queries, and wait for its answer about this job."""
        return self._with_access(lambda: query([claim])[claim.id])

    async def ask_without_blocking(self, query: Query[T], claim: Claim) -> T:
        return self.ask(query, claim)

    def group_row(self, claim: Claim) -> dict[str, Any] | None:
        return self.ask(running.group_row, claim)

    def is_cancelled(self, claim: Claim) -> bool:
        return self.ask(running.is_cancelled, claim)

    def note_progress(self, claim: Claim) -> None:
        self._with_access(lambda: long_jobs.write_progress([claim]))

    def _with_access(self, function: Callable[[], T]) -> T:
        if self.timer.bridge and threading.current_thread().name == THREAD_NAME:
            # A coroutine may not query, and only the test's thread sees the test's transaction.
            return self.timer.bridge.call_back(partial(self._with_access, function))
        with sessions.with_access(self.access):
            return function()
