"""How attempts end, and writing that down in batches."""

import traceback
from collections.abc import Iterator, Sequence
from enum import Enum

from django_jobgroups.store import database, finish
from django_jobgroups.store.claim import Claim
from django_jobgroups.store.finish import Error, Setback, Success
from django_jobgroups.store.wakeups import Topic, wake
from django_jobgroups.validation import storable

MAX_TRACEBACK_LENGTH = 20_000
RESULT_CHARACTERS_AT_ONCE = 4_000_000


class Plain(Enum):
    UNSTARTED = "handed back unstarted"
    HAND_BACK = "handed back"
    COMMITTED = "succeeded"  # An atomic job has removed its own row.
    LOST = "lost its claim"  # The row belongs to someone else now.


Outcome = Success | Setback | Plain
Report = tuple[Claim, Outcome]

SUCCESS = Success()


def describe(error: BaseException) -> Error:
    kind = type(error)
    text = storable("".join(traceback.format_exception(error)))
    if len(text) > MAX_TRACEBACK_LENGTH:
        half = MAX_TRACEBACK_LENGTH // 2
        text = f"{text[:half]}\n[{len(text) - 2 * half:,} characters cut]\n{text[-half:]}"
    return Error(storable(f"{kind.__module__}.{kind.__qualname__}"), text)


def record(reports: Sequence[Report]) -> None:
    """Write the outcomes. Repeating this after an error is harmless."""
    successes = [(claim, outcome) for claim, outcome in reports if isinstance(outcome, Success)]
    for claims, results in _in_bounded_chunks(successes):
        finish.succeed(claims, results)
    if len(successes) == len(reports):
        return

    for kind in (Plain.UNSTARTED, Plain.HAND_BACK):
        if claims := [claim for claim, outcome in reports if outcome is kind]:
            finish.hand_back(claims, unstarted=kind is Plain.UNSTARTED)
            wake(Topic.CLAIM)
    if setbacks := [(claim, outcome) for claim, outcome in reports if isinstance(outcome, Setback)]:
        with database.own_transaction():
            for claim, setback in setbacks:
                finish.set_back(claim, setback)
        wake(Topic.CLAIM)


def _in_bounded_chunks(
    successes: list[tuple[Claim, Success]],
) -> Iterator[tuple[list[Claim], dict[int, str]]]:
    claims: list[Claim] = []
    results: dict[int, str] = {}
    characters = 0
    for claim, success in successes:
        claims.append(claim)
        if success.result is not None:
            results[claim.id] = success.result
            characters += len(success.result)
            if characters > RESULT_CHARACTERS_AT_ONCE:
                yield claims, results
                claims, results, characters = [], {}, 0
    if claims:
        yield claims, results
