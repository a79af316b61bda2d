"""Attempts' questions for the database, which the dispatcher asks on its own connection.

On a job's connection, its role, search path or transaction could break them, and a job that makes
no query would need a connection.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

from django_jobgroups.store.isolation import refused_among
from django_jobgroups.store.jobs.running import Query
from django_jobgroups.store.types import Claim
from django_jobgroups.utils.awaiting import Captured

# It is given the answer, or the error with which the database has refused the question.
Reply = Callable[[Captured], None]


class Requests:
    def __init__(self, nudge: Callable[[], None]) -> None:
        self._nudge = nudge
        self._new: deque[tuple[Query[Any], Claim, Reply]] = deque()
        self._unanswered: dict[Query[Any], list[tuple[Claim, Reply]]] = defaultdict(list)

    def __bool__(self) -> bool:
        return bool(self._new or self._unanswered)

    def put(self, query: Query[Any], claim: Claim, reply: Reply) -> None:
        """Any thread may call this."""
        self._new.append((query, claim, reply))
        self._nudge()

    def answer(self) -> None:
        """One round trip for each kind of question."""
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


def _ask(query: Query[Any], claims: Sequence[Claim]) -> dict[int, Captured]:
    answers: dict[int, Captured] = {}

    def ask(some: Sequence[Claim]) -> None:
        answers.update({job_id: (answer, None) for job_id, answer in query(some).items()})

    refusals = refused_among(claims, ask)
    return {**answers, **{claim.id: (None, error) for claim, error in refusals}}
