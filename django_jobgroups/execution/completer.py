"""Writing outcomes down. All go through here, in batches, and none can hold up the others."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

from django import db

from django_jobgroups.claiming.wakeups import Topic, wake
from django_jobgroups.db import database, errors
from django_jobgroups.db.local_settings import LocalSettings, bounded
from django_jobgroups.db.refusals import halves
from django_jobgroups.execution import finishing, queries
from django_jobgroups.execution.finishing import Transition
from django_jobgroups.execution.outcomes import Committed, ErrorReport, Failed, Report, Succeeded
from django_jobgroups.job.rows import Claim
from django_jobgroups.utils.logs import logger

CHARACTERS_AT_ONCE = 4_000_000

# A batch has only successes, or only transitions.
Write = tuple[Claim, Succeeded | Transition]
Batch = list[Write]


class Completer:
    def __init__(self) -> None:
        self.written = 0
        self._batches: deque[Batch] = deque()
        self._unconfirmed: list[Write] = []  # Some of these were passed over.
        self._to_repeat: list[Write] = []  # Mostly rows that somebody has locked.
        self._refusals: Counter[tuple[int, int]] = Counter()  # By job id and token.
        self._has_freed_jobs = False

    def __bool__(self) -> bool:
        return bool(self._batches or self._unconfirmed or self._to_repeat)

    def job_ids(self) -> set[int]:
        """The ids of the jobs whose outcomes may not be written yet."""
        batches = self._unconfirmed, self._to_repeat, *self._batches
        return {claim.id for batch in batches for claim, _ in batch}

    def backlog(self) -> int:
        """How many outcomes wait for the database as a whole, and not for their own rows."""
        return sum(map(len, self._batches))

    def frees_gates(self) -> bool:
        return any(claim.takes_room for batch in self._batches for claim, _ in batch)

    def add(self, reports: Iterable[Report]) -> None:
        writes: list[Write] = []
        for claim, outcome in reports:
            if isinstance(outcome, Succeeded):
                writes.append((claim, outcome))
            elif transition := outcome.transition():
                transition.outcome = outcome.kind if outcome.is_an_attempt() else None
                writes.append((claim, transition))
        self._batches.extend(_in_batches(writes))

    def repeat_passed_over(self) -> None:
        self._batches.extend(_in_batches(self._to_repeat))
        self._to_repeat = []

    def flush(self, *, leave: int = 0) -> None:
        """Write what can be written now, but for a number of batches. After an error, repeat."""
        while len(self._batches) > leave:
            try:
                [rows] = database.execute_all([self._next_statement()], bounded())
            except Exception as error:
                if errors.is_lock_timeout(error):
                    # One row's trigger or foreign key may be what waits. Halving finds it in time.
                    self._batches.extend(halves(self._batches.popleft()))
                    raise
                if not errors.blames_the_data(error):
                    raise
                self._isolate(self._batches.popleft(), errors.summary_of(error))
            else:
                self._note_written(rows)
        if self._unconfirmed:
            is_claimed = queries.is_still_claimed([claim for claim, _ in self._unconfirmed])
            self._to_repeat += [write for write in self._unconfirmed if is_claimed[write[0].id]]
            self._unconfirmed = []
        if self._has_freed_jobs:
            self._has_freed_jobs = False
            wake(Topic.CLAIM)

    def execute_behind_batch(
        self, statements: Sequence[str], settings: LocalSettings, /, **values: Any
    ) -> list[list[database.Row]]:
        """Run the statements, with a batch of outcomes written ahead of them in the round trip."""
        if self._batches:
            try:
                batch = self._next_statement()
                written, *rows = database.execute_all([batch, *statements], settings, **values)
            except Exception as error:
                if not errors.blames_the_data(error):
                    raise
                self.flush()  # Apart, the error comes from the statement that has caused it.
            else:
                self._note_written(written)
                return rows
        return database.execute_all(statements, settings, **values)

    def _next_statement(self) -> database.Statement:
        batch = self._batches[0]
        claims = sorted([claim for claim, _ in batch], key=attrgetter("id"))
        records = len(batch) > 1 or not self._goes_unrecorded(claims[0])
        if changes := {claim.id: change for claim, change in batch if type(change) is Transition}:
            return finishing.transitions_of(claims, changes, records=records)
        results = {c.id: s.result for c, s in batch if isinstance(s, Succeeded) and s.result}
        has_receipts = any(type(success) is Committed for _, success in batch)
        return finishing.success_of(claims, results, has_receipts=has_receipts, records=records)

    def _goes_unrecorded(self, claim: Claim) -> bool:
        """Every second try leaves out the history, which may be all that is refused."""
        return self._refusals[claim.id, claim.token] % 2 == 1

    def _note_written(self, rows: list[database.Row]) -> None:
        [(count,)], batch = rows, self._batches.popleft()
        self.written += count
        if count and type(batch[0][1]) is Transition:
            self._has_freed_jobs = True
        if count < len(batch):
            self._unconfirmed += batch
        elif self._goes_unrecorded(claim := batch[0][0]):
            logger.warning("The database refused to add job %d's attempt to the history.", claim.id)

    def _isolate(self, batch: Batch, cause: str) -> None:
        """Find the job whose outcome the database refuses, and fail that one alone."""
        if len(batch) > 1:
            self._batches.extendleft(halves(batch))
            return
        [(claim, _)] = batch
        self._refusals[claim.id, claim.token] += 1
        refusals = self._refusals[claim.id, claim.token]
        if self._goes_unrecorded(claim):
            self._batches.appendleft(batch)
        elif refusals == 2:
            message = f"The job's outcome could not be written: {cause[:2000]}"
            logger.error("Job %d %r is to fail. %s", claim.id, claim.name, message)
            self.add([(claim, Failed(ErrorReport.without_traceback(db.DatabaseError, message)))])
        else:
            if refusals == 4:
                logger.error("Job %d stays running until it can be failed: %s", claim.id, cause)
            self._to_repeat += batch


def complete(reports: Iterable[Report]) -> int:
    """Write outcomes once, for callers that leave locked rows to a later recovery."""
    completer = Completer()
    completer.add(reports)
    completer.flush()
    return completer.written


def _in_batches(writes: list[Write]) -> Iterator[Batch]:
    successes = [write for write in writes if type(write[1]) is not Transition]
    transitions = [write for write in writes if type(write[1]) is Transition]
    for kind in (successes, transitions):
        start = characters = 0
        for position, (_, change) in enumerate(kind, 1):
            if text := change.traceback if isinstance(change, Transition) else change.result:
                characters += len(text)
                if characters > CHARACTERS_AT_ONCE:
                    yield kind[start:position]
                    start, characters = position, 0
        if start < len(kind):
            yield kind[start:]
