"""How attempts end, and writing that down in batches."""

import traceback
from collections.abc import Sequence
from enum import Enum

from django_jobgroups.store import database, finish
from django_jobgroups.store.claim import Claim
from django_jobgroups.store.finish import Error, Setback, Success
from django_jobgroups.store.wakeups import Topic, wake
from django_jobgroups.validation import storable

MAX_TRACEBACK_LENGTH = 20_000


class Plain(Enum):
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
    succeeded: list[Claim] = []
    results: dict[int, str] = {}
    handed_back: list[Claim] = []
    setbacks: list[tuple[Claim, Setback]] = []
    for claim, outcome in reports:
        if isinstance(outcome, Success):
            succeeded.append(claim)
            if outcome.result is not None:
                results[claim.id] = outcome.result
        elif isinstance(outcome, Setback):
            setbacks.append((claim, outcome))
        elif outcome is Plain.HAND_BACK:
            handed_back.append(claim)

    if succeeded:
        finish.succeed(succeeded, results)
    if handed_back:
        finish.hand_back(handed_back)
    if setbacks:
        with database.own_transaction():
            for claim, setback in setbacks:
                finish.set_back(claim, setback)
    if handed_back or setbacks:
        wake(Topic.CLAIM)
