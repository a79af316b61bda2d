"""What an attempt needs from the place where it runs: a timer, connections, and answers.

The classes here serve the test helpers, and a worker's slots refine them.
"""

import threading
from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from typing import Any, TypeVar

from django import db
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg.pq import TransactionStatus

from django_jobgroups import compat
from django_jobgroups.carriers.carrying import Carried
from django_jobgroups.db import sessions
from django_jobgroups.db.transactions import is_broken, status
from django_jobgroups.execution import queries
from django_jobgroups.execution.bridge import Bridge
from django_jobgroups.execution.event_loop import THREAD_NAME
from django_jobgroups.execution.queries import ClaimQuery
from django_jobgroups.job import progress
from django_jobgroups.job.rows import Claim

T = TypeVar("T")

# How many atomic blocks are open on each connection that has any.
Depths = dict[BaseDatabaseWrapper, int]

AT_REST = (None, TransactionStatus.IDLE, TransactionStatus.UNKNOWN)


class Loss(Enum):
    BROKEN = "A connection that the worker had is gone."
    REFUSED = "The jobs' database gives the worker no connection."


class Connections:
    # False spares a job that makes no query the checks on its transactions.
    may_be_in_use = True

    def __init__(self) -> None:
        self.baseline = self.depths()  # Empty, except inside a test's transaction.

    def wrappers(self) -> Sequence[BaseDatabaseWrapper]:
        """The connections that may be open."""
        return db.connections.all(initialized_only=True)

    def depths(self) -> Depths:
        return {w: depth for w in self.wrappers() if (depth := compat.transaction_depth(w))}

    def any_is_broken(self) -> bool:
        """Whether a transaction can only be rolled back."""
        return any(map(is_broken, self.wrappers()))

    def are_in_transaction(self) -> bool:
        return any(w.connection is not None and _is_in_transaction(w) for w in self.wrappers())

    def need_their_thread(self) -> bool:
        """Whether they are another thread's, which has a transaction open or may be opening one."""
        return False

    def loss_behind(self, error: BaseException) -> Loss | None:
        """The loss of one of these connections that explains the error, if there is one."""
        return None

    def roll_back_to(self, depths: Depths) -> bool:
        """Roll back the transactions opened since ``depths()``, and say whether there were any."""
        found = False
        for wrapper in self.wrappers():
            depth = depths.get(wrapper, 0)
            while compat.transaction_depth(wrapper) > depth:
                found = True
                compat.roll_back_innermost_block(wrapper)
            if not depth and wrapper.connection is not None and _is_in_transaction(wrapper):
                found = True
                compat.close_with_its_blocks(wrapper)
        return found


def _is_in_transaction(wrapper: BaseDatabaseWrapper) -> bool:
    return not wrapper.autocommit or status(wrapper) not in AT_REST


class TimeIsUp(BaseException):
    """Raised inside a job that has run out of time; ``except Exception`` must not catch it."""


class Timer:
    """Measures one attempt at a time against its timeout. This one never expires."""

    has_expired = False
    bridge: Bridge | None = None  # Of an async job, whose steps are cancelled instead.

    def arm(self, seconds: float) -> None:
        """Start the timeout. After it, ``TimeIsUp`` may be raised anywhere in the attempt, once."""

    def disarm(self) -> None:
        pass

    def extend(self, seconds: float = 0) -> None:
        """Give what follows the outcome its own time."""


class Host:
    carried: Carried | None = None  # Of the latest attempt, if it could be entered.

    def __init__(self) -> None:
        self.connections = Connections()
        self.timer = Timer()
        self.role_and_path = sessions.current_role_and_path()  # Before a job can change it.

    def is_stopping(self) -> bool:
        return False

    def may_be_presumed_dead(self) -> bool:
        """Whether another worker could have taken this one's jobs."""
        return False

    def ask(self, query: ClaimQuery[T], claim: Claim) -> T:
        """Run one of the worker's own queries, and wait for its answer about this job."""
        return self._with_role_and_path(lambda: query([claim])[claim.id])

    async def ask_without_blocking(self, query: ClaimQuery[T], claim: Claim) -> T:
        return self.ask(query, claim)

    def group_row(self, claim: Claim) -> dict[str, Any] | None:
        return self.ask(queries.group_row, claim)

    def is_cancelled(self, claim: Claim) -> bool:
        return self.ask(queries.is_cancelled, claim)

    def note_progress(self, claim: Claim) -> None:
        self._with_role_and_path(lambda: progress.write_progress([claim]))

    def _with_role_and_path(self, function: Callable[[], T]) -> T:
        if self.timer.bridge and threading.current_thread().name == THREAD_NAME:
            # A coroutine may not query, and only the test's thread sees the test's transaction.
            return self.timer.bridge.call_back(partial(self._with_role_and_path, function))
        with sessions.with_role_and_path(self.role_and_path):
            return function()
