"""Writing outcomes down. All go through here, in batches, and none can hold up the others."""

from collections import deque
from collections.abc import Iterable, Iterator

from django import db

from django_jobgroups.execution.outcomes import ErrorReport, Failed, Report, Succeeded
from django_jobgroups.store import database
from django_jobgroups.store.jobs import finishing, running
from django_jobgroups.store.types import Claim, Transition
from django_jobgroups.store.wakeups import Topic, wake
from django_jobgroups.utils.logs import logger

CHARACTERS_AT_ONCE = 4_000_000

# A success with its result, if any, or a transition. A batch holds only one of the two kinds.
Write = tuple[Claim, str | Transition | None]
Batch = list[Write]


class Completer:
    def __init__(self) -> None:
        self._batches: deque[Batch] = deque()
        self._postponed: list[Write] = []  # Mostly rows that somebody has locked.
        self._unwritable: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._batches or self._postponed)

    def job_ids(self) -> set[int]:
        """Those whose outcomes are not written yet."""
        return {claim.id for batch in (self._postponed, *self._batches) for claim, _ in batch}

    def backlog(self) -> int:
        """How many outcomes wait for the database as a whole, and not for their own rows."""
        return sum(map(len, self._batches))

    def add(self, reports: Iterable[Report]) -> None:
        writes: list[Write] = []
        for claim, outcome in reports:
            if type(outcome) is Succeeded:
                writes.append((claim, outcome.result))
            elif transition := outcome.transition():
                writes.append((claim, transition))
        self._batches.extend(_in_batches(writes))

    def flush(self, *, retry_postponed: bool = True) -> int:
        """Write what can be written now, and return how much. After an error, call it again."""
        if retry_postponed:
            self._batches.extend(_in_batches(self._postponed))
            self._postponed = []
        written = 0
        while self._batches:
            try:
                written += self._write(self._batches[0])
            except Exception as error:
                if database.is_lock_timeout(error):
                    # One row's trigger or foreign key may be what waits. Halving finds it in time.
                    self._batches.extend(_halves(self._batches.popleft()))
                    raise
                if not database.blames_the_data(error):
                    raise
                self._isolate(self._batches.popleft(), error)
            else:
                self._batches.popleft()
        return written

    def _write(self, batch: Batch) -> int:
        claims = [claim for claim, _ in batch]
        if transitions := {c.id: change for c, change in batch if type(change) is Transition}:
            count = finishing.apply_transitions(claims, transitions)
            if count:
                wake(Topic.CLAIM)
        else:
            count = finishing.succeed(claims, {c.id: r for c, r in batch if type(r) is str})
        if count < len(batch):
            is_claimed = running.is_still_claimed(claims)
            self._postponed += [write for write in batch if is_claimed[write[0].id]]
        return count

    def _isolate(self, batch: Batch, error: Exception) -> None:
        """Find the job whose outcome the database refuses, and fail that one alone."""
        claim, _ = batch[0]
        if len(batch) > 1:
            self._batches.extendleft(_halves(batch))
        elif claim.id in self._unwritable:
            self._postponed += batch
        else:
            self._unwritable.add(claim.id)
            # ASCII, since the database's encoding may be the very cause.
            message = f"The job ran, but its outcome could not be written: {str(error)[:2000]!a}"
            logger.error("Job %d %r failed. %s", claim.id, claim.name, message)
            self.add([(claim, Failed(ErrorReport.without_traceback(db.DatabaseError, message)))])


def complete(reports: Iterable[Report]) -> int:
    """Write outcomes once, for callers that leave locked rows to a later recovery."""
    completer = Completer()
    completer.add(reports)
    return completer.flush()


def _in_batches(writes: list[Write]) -> Iterator[Batch]:
    successes = [write for write in writes if type(write[1]) is not Transition]
    transitions = [write for write in writes if type(write[1]) is Transition]
    for kind in (successes, transitions):
        start = characters = 0
        for position, (_, change) in enumerate(kind, 1):
            if change is not None:
                characters += len(change if isinstance(change, str) else change.traceback or "")
                if characters > CHARACTERS_AT_ONCE:
                    yield kind[start:position]
                    start, characters = position, 0
        if start < len(kind):
            yield kind[start:]


def _halves(batch: Batch) -> list[Batch]:
    middle = len(batch) // 2
    return [half for half in (batch[:middle], batch[middle:]) if half]
