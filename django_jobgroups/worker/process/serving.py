"""What the dispatcher does for running jobs: their queries, their progress and their cancels."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

from django_jobgroups.db.refusals import refused_among
from django_jobgroups.execution import queries
from django_jobgroups.execution.queries import ClaimQuery
from django_jobgroups.job import progress
from django_jobgroups.job.rows import Claim
from django_jobgroups.utils.awaiting import Captured
from django_jobgroups.utils.logs import Warnings

LOOK_EVERY_SECONDS = 0.3

# It is given the answer, or the error with which the database has refused the question.
Reply = Callable[[Captured], None]


class QueryQueue:
    """Attempts' queries, which the dispatcher runs on its own connection.

    On a job's connection, its role, search path or transaction could break them, and a job that
    makes no query would need a connection.
    """

    def __init__(self, nudge: Callable[[], None]) -> None:
        self._nudge = nudge
        self._new: deque[tuple[ClaimQuery[Any], Claim, Reply]] = deque()
        self._unanswered: dict[ClaimQuery[Any], list[tuple[Claim, Reply]]] = defaultdict(list)

    def __bool__(self) -> bool:
        return bool(self._new or self._unanswered)

    def put(self, query: ClaimQuery[Any], claim: Claim, reply: Reply) -> None:
        """Queue an attempt's query. Any thread may call this."""
        self._new.append((query, claim, reply))
        self._nudge()

    def answer(self) -> None:
        """Answer the queries, in one round trip for each kind."""
        while self._new:
            query, claim, reply = self._new.popleft()
            self._unanswered[query].append((claim, reply))
        for query, waiting in list(self._unanswered.items()):
            answers = _ask(query, [claim for claim, _ in waiting])
            for claim, reply in waiting:
                if claim.id in answers:
                    reply(answers[claim.id])
            waiting[:] = [(claim, reply) for claim, reply in waiting if claim.id not in answers]
            if not waiting:
                del self._unanswered[query]


def _ask(query: ClaimQuery[Any], claims: Sequence[Claim]) -> dict[int, Captured]:
    answers: dict[int, Captured] = {}

    def ask(some: Sequence[Claim]) -> None:
        answers.update({job_id: (answer, None) for job_id, answer in query(some).items()})

    refusals = refused_among(claims, ask)
    return {**answers, **{claim.id: (None, error) for claim, error in refusals}}


class RunningJobs:
    """Records the progress of running jobs, and notices their cancels."""

    def __init__(self) -> None:
        self.reporting: dict[int, Claim] = {}  # Those with new progress. Any thread adds to it.
        self.due_at = 0.0
        self._warnings = Warnings()
        self._running_before: set[int] = set()

    def look_after(self, claimed: dict[int, Claim], running_ids: Callable[[], set[int]]) -> None:
        if time.monotonic() < self.due_at:
            return
        self.due_at = time.monotonic() + LOOK_EVERY_SECONDS
        self.write_progress()
        # Only those that were there at the last look, so that quick jobs cost no query.
        before, self._running_before = self._running_before, running_ids()
        lasting = [claimed[pk] for pk in before & self._running_before & claimed.keys()]
        if claims := [claim for claim in lasting if not claim.notes.is_cancelled]:
            answers = queries.is_to_be_interrupted(claims)
            for claim in claims:
                claim.notes.is_cancelled |= answers[claim.id]

    def write_progress(self) -> None:
        if claims := [self.reporting.pop(pk) for pk in list(self.reporting)]:
            try:
                for claim, error in refused_among(claims, progress.write_progress):
                    self._warnings.warn(f"Could not write the progress of job {claim.id}: {error}")
            except BaseException:
                for claim in claims:
                    self.reporting.setdefault(claim.id, claim)
                raise
