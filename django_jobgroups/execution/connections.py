"""The database connections of the thread that an attempt runs on."""

from collections.abc import Sequence
from enum import Enum

from django import db
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg.pq import TransactionStatus

from django_jobgroups import compat
from django_jobgroups.utils.transactions import is_broken, status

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
        """Those that may be open."""
        return db.connections.all(initialized_only=True)

    def depths(self) -> Depths:
        return {w: depth for w in self.wrappers() if (depth := compat.transaction_depth(w))}

    def any_is_broken(self) -> bool:
        """Whether a transaction can only be rolled back."""
        return any(map(is_broken, self.wrappers()))

    def are_in_transaction(self) -> bool:
        return any(w.connection is not None and not w.autocommit for w in self.wrappers())

    def loss_behind(self, error: BaseException) -> Loss | None:
        """None unless the error is about one of these, and not about one that the job opened."""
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
