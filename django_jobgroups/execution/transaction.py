"""The transactions around a job's work: an atomic job's own, and those that hooks have opened."""

from contextlib import ExitStack
from typing import Any, Self

from django import db
from django.db.transaction import TransactionManagementError

from django_jobgroups.db import database
from django_jobgroups.db.errors import is_connection_error
from django_jobgroups.db.transactions import CAUGHT_ERROR, SavepointGuard
from django_jobgroups.exceptions import ClaimLost
from django_jobgroups.execution.host import Host
from django_jobgroups.execution.outcomes import Committed, Outcome, Succeeded
from django_jobgroups.job import receipts
from django_jobgroups.job.rows import Claim
from django_jobgroups.utils.logs import logger

LEFT_OPEN = "left a transaction open; it was rolled back."
CONTROLS_UNDONE = (
    "Job %d is atomic and has raised, so its call of `controls` was rolled back too. To pause its "
    "key, raise Snooze(delay, whole_key=True). Call `controls` in on_after() or on_error()."
)


class WorkTransaction:
    """Spans ``perform`` and the success hooks. The block ends with ``finish()``, or raises."""

    may_have_committed = False
    is_within_hooks = False  # Whether a hook or a receiver had a transaction open around it.
    _is_outermost = False
    _blocks: ExitStack | None = None

    def __init__(self, host: Host, claim: Claim, is_atomic: bool) -> None:
        self._host = host
        self._connections = host.connections
        self._claim = claim
        self._is_atomic = is_atomic

    def __enter__(self) -> Self:
        connections = self._connections
        depths = connections.depths() if connections.may_be_in_use else connections.baseline
        if self._is_atomic or depths:
            self.is_within_hooks = depths != connections.baseline
            self._is_outermost = not depths and database.connection().get_autocommit()
            with ExitStack() as blocks:
                if depths:
                    blocks.enter_context(SavepointGuard())
                if self._is_atomic:
                    blocks.enter_context(database.atomic())
                self._blocks = blocks.pop_all()
            depths = connections.depths()
        self._depths = depths
        return self

    def finish(self, success: Succeeded) -> Outcome:
        if not self._connections.may_be_in_use:
            return success
        if self._connections.roll_back_to(self._depths):
            raise TransactionManagementError(f"The job {LEFT_OPEN}")
        # A test's transaction is not there on a worker, where the job would have succeeded.
        if (self._is_atomic or self.is_within_hooks) and self._connections.any_is_broken():
            raise TransactionManagementError(CAUGHT_ERROR)
        if not self._is_atomic:
            return success
        self.may_have_committed = self._is_outermost
        try:
            succeeded = receipts.write(
                self._claim, success.result, self._host.role_and_path, commit=self._is_outermost
            )
        except db.Error as error:
            self.may_have_committed &= is_connection_error(error)  # Any other is an answer.
            raise
        self.may_have_committed = succeeded
        if not succeeded:
            raise ClaimLost
        return Committed()

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if kind is not None:
            self._connections.roll_back_to(self._depths)
            if self._is_atomic and self._claim.notes.has_changed_controls:
                logger.warning(CONTROLS_UNDONE, self._claim.id)
        if self._blocks:
            self._blocks.__exit__(kind, error, traceback)

    def is_pending(self) -> bool:
        """Whether a hook's transaction has yet to decide what becomes of the work."""
        return self.is_within_hooks and self._connections.depths() != self._connections.baseline

    def is_within_any(self) -> bool:
        """Whether any transaction is open, a test's too."""
        return self._connections.may_be_in_use and bool(self._connections.depths())
