"""The database connections of the thread that an attempt runs on."""

from enum import Enum

from django import db
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg.pq import TransactionStatus

from django_jobgroups import compat
from django_jobgroups.utils.transactions import is_broken, status

Depths = list[int]

AT_REST = (None, TransactionStatus.IDLE, TransactionStatus.UNKNOWN)


class Loss(Enum):
    BROKEN = "A connection that the worker had is gone."
    REFUSED = "The jobs' database gives the worker no connection."


class Connections:
    # False spares a job that makes no query the checks on its transactions.
    may_be_in_use = True

    def __init__(self) -> None:
        self._wrappers = db.connections.all()
        self.baseline = self.depths()  # Zeros, except inside a test's transaction.

    def depths(self) -> Depths:
        """How many atomic blocks are open on each."""
        return [compat.transaction_depth(wrapper) for wrapper in self._wrappers]

    def any_is_broken(self) -> bool:
        """Whether a transaction can only be rolled back."""
        return any(map(is_broken, self._wrappers))

    def are_in_transaction(self) -> bool:
        return any(w.connection is not None and not w.autocommit for w in self._wrappers)

    def loss_behind(self, error: BaseException) -> Loss | None:
        """None unless the error is about one of these, and not about one that the job opened."""
        return None

    def early_reset(self) -> str | None:
        """The reset of the jobs' database's session, if the job could not tell that it has run."""
        return None

    def note_early_reset(self) -> None:
        pass

    def roll_back_to(self, depths: Depths) -> bool:
        """Roll back the transactions opened since ``depths()``, and say whether there were any."""
        found = False
        for wrapper, depth in zip(self._wrappers, depths, strict=True):
            while compat.transaction_depth(wrapper) > depth:
                found = True
                compat.roll_back_innermost_block(wrapper)
            if not depth and wrapper.connection is not None and _is_in_transaction(wrapper):
                found = True
                compat.close_with_its_blocks(wrapper)
        return found


def _is_in_transaction(wrapper: BaseDatabaseWrapper) -> bool:
    return not wrapper.autocommit or status(wrapper) not in AT_REST
