"""Going on past the rows that the database refuses to change.

A statement for many rows fails as a whole if a foreign key, a constraint or a trigger of the
project's refuses one of them, or has it wait for a lock.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from django import db

from django_jobgroups.db import errors
from django_jobgroups.utils.logs import logger

T = TypeVar("T")

# Then the worker's other chores have their turn.
SEARCH_FOR_SECONDS = 0.05
FIRST_RETRY_SECONDS = 1.0
LAST_RETRY_SECONDS = 60.0


def count_of(changed: str, *expected: str) -> str:
    """SQL for the number of rows that were changed. It raises unless that is an expected one.

    A trigger can skip a row in silence, by returning NULL. This makes that a refusal as any other.
    """
    cases = " ".join(f"WHEN count(*) = {number} THEN count(*)" for number in expected)
    # Plain SQL has no RAISE, hence the cast.
    return f"(SELECT CASE {cases} ELSE ('{errors.SKIPPED}' || count(*))::bigint END FROM {changed})"


def count_of_locked(changed: str, *, locked: str = "locked", table: str = "jobgroups_job") -> str:
    """SQL for ``count_of()``, where ``locked`` has the ``ctid`` of each row that was to change.

    One that another transaction has changed since the statement began is locked too. But the
    statement cannot see it, and so it is not expected.
    """
    visible = f"SELECT count(*) FROM {table} WHERE ctid = ANY (ARRAY (SELECT ctid FROM {locked}))"
    return count_of(changed, f"(SELECT count(*) FROM {locked})", f"({visible})")


def updating(table: str, condition: str, assignments: str, returning: str = "1") -> str:
    """SQL that updates rows which the transaction has locked already, and skips none in silence."""
    return f"""
        WITH locked AS MATERIALIZED (SELECT ctid FROM {table} WHERE {condition}),
        changed AS (
            UPDATE {table} SET {assignments}
            WHERE ctid = ANY (ARRAY (SELECT ctid FROM locked)) RETURNING *
        )
        SELECT {returning} FROM changed
        WHERE {count_of("changed", "(SELECT count(*) FROM locked)")} > 0
    """


def may_be_one_rows_fault(error: Exception) -> bool:
    return isinstance(error, db.Error) and (
        errors.blames_the_data(error) or errors.is_lock_timeout(error)
    )


def refused_among(
    items: Sequence[T], act: Callable[[Sequence[T]], object]
) -> list[tuple[T, db.Error]]:
    """Act on a few items at once or, if the database refuses that, on all that it lets through."""
    try:
        act(items)
    except db.Error as error:
        if not errors.blames_the_data(error):
            raise
        if len(items) == 1:
            return [(items[0], error)]
        return [refusal for half in halves(items) for refusal in refused_among(half, act)]
    return []


def halves(items: Sequence[T]) -> list[list[T]]:
    middle = len(items) // 2
    return [list(half) for half in (items[:middle], items[middle:]) if half]


class Isolator(Generic[T]):
    """Finds the rows that refuse a change which a worker keeps making, and sets them aside.

    ``purpose`` names the change to one row in the log, as in "settle group".
    """

    def __init__(self, purpose: str) -> None:
        self.set_aside: dict[T, tuple[float, float]] = {}  # When to try again, and after how long.
        self._purpose = purpose
        self._suspects: deque[list[T]] = deque()

    def excluded(self) -> set[T]:
        """The keys of the rows that the ordinary change has to leave out."""
        return {*self.set_aside, *(key for keys in self._suspects for key in keys)}

    def suspect(self, keys: Sequence[T]) -> None:
        """Note that the change has failed for these rows together."""
        self._suspects.extend(halves(keys))

    def is_searching(self) -> bool:
        return bool(self._suspects)

    def retry_soon(self) -> None:
        self.set_aside = {key: (0, delay) for key, (_, delay) in self.set_aside.items()}

    def search(self, change: Callable[[list[T]], object]) -> list[tuple[T, db.Error]]:
        """Try the change on ever fewer suspects, for a moment. Return the refusals it finds."""
        now, refusals = time.monotonic(), []
        if not self._suspects:
            self._suspects.extend([key] for key, (at, _) in self.set_aside.items() if at <= now)
        while self._suspects and time.monotonic() < now + SEARCH_FOR_SECONDS:
            keys = self._suspects.popleft()
            try:
                change(keys)
            except db.Error as error:
                if not may_be_one_rows_fault(error):
                    raise
                if len(keys) > 1:
                    self._suspects.extendleft(reversed(halves(keys)))
                else:
                    self._set_aside(keys[0], error)
                    refusals.append((keys[0], error))
            else:
                self.set_aside.pop(keys[0], None)
        return refusals

    def _set_aside(self, key: T, error: db.Error) -> None:
        if key in self.set_aside:
            delay = min(2 * self.set_aside[key][1], LAST_RETRY_SECONDS)
        else:
            delay = FIRST_RETRY_SECONDS
            logger.warning("Could not %s %r; the others go on: %s", self._purpose, key, error)
        self.set_aside[key] = time.monotonic() + delay, delay
