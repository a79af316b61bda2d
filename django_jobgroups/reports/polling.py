"""``status()``. It imports no models, so that it can be imported before the apps are loaded."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import starmap
from typing import Any, Literal, NamedTuple

from asgiref.sync import sync_to_async
from django.utils.crypto import constant_time_compare

from django_jobgroups.db import database
from django_jobgroups.db.local_settings import INDEXES_ONLY
from django_jobgroups.db.prepared import Prepared
from django_jobgroups.db.sql import from_epoch
from django_jobgroups.exceptions import InvalidArguments, PermanentError
from django_jobgroups.job import origin, tokens
from django_jobgroups.job.eligibility import HAS_EXPIRED
from django_jobgroups.job.endings import MESSAGE, TASK_TOKEN
from django_jobgroups.job.masking import MAX_SEARCHED_BYTES, Masker

State = Literal["waiting", "running", "succeeded", "failed", "cancelled", "expired", "unknown"]

# One statement, so that a job which ends meanwhile is seen in one table or another. Of the history,
# only a row counts that says for certain how the job has ended.
TRACES = Prepared(f"""
    SELECT state, date_part('epoch', enqueued_at), task_token, error, name, arguments, metadata,
           value, done, total, message
    FROM (
        SELECT 1, CASE WHEN state IN ('running', 'failed') THEN state
                       WHEN {HAS_EXPIRED} THEN 'expired' ELSE 'waiting' END,
               enqueued_at, {TASK_TOKEN}, CASE WHEN state = 'failed' THEN {MESSAGE} END, name,
               CASE WHEN octet_length(arguments) <= {MAX_SEARCHED_BYTES} THEN arguments END,
               metadata, NULL
        FROM jobgroups_job WHERE id = %(id)s
        UNION ALL
        SELECT 2, 'succeeded', enqueued_at, {TASK_TOKEN}, NULL, name, NULL, metadata, value
        FROM jobgroups_result WHERE id = %(id)s
        UNION ALL
        SELECT 3, state, enqueued_at, task_token, message, '', NULL, '', NULL
        FROM jobgroups_ending WHERE job_id = %(id)s
        UNION ALL
        SELECT 4, outcome, enqueued_at, {TASK_TOKEN}, NULL, name, NULL, '', NULL
        FROM jobgroups_attempt WHERE job_id = %(id)s
         AND (outcome IN ('succeeded', 'cancelled', 'expired') AND error_type = '') IS TRUE
    ) AS trace (rank, state, enqueued_at, task_token, error, name, arguments, metadata, value)
    LEFT JOIN jobgroups_progress ON rank = 1 AND job_id = %(id)s
    ORDER BY rank
""")


@dataclass(frozen=True, kw_only=True)
class Status:
    """Where a job or a group stands, in terms that a customer may see."""

    state: State
    is_finished: bool = True  # Whether polling can stop.
    done: int | None = None
    total: int | None = None
    # Of a group's jobs that are done, those that have not succeeded.
    failed: int = 0
    cancelled: int = 0
    message: str = ""
    result: Any = None
    error: str | None = None


UNKNOWN = Status(state="unknown")


class Trace(NamedTuple):
    state: State
    enqueued_at: float
    task_token: str | None
    error: str | None
    name: str
    arguments: str | None
    metadata: str
    value: str | None
    done: int | None
    total: int | None
    message: str | None


def status(token: str) -> Status:
    """The status for a job's or a group's ``token``, or for the id of a task's result."""
    if hasattr(token, "token") or hasattr(token, "task"):
        raise TypeError("status() takes a job's or a group's .token, or a task result's .id.")
    if not (reference := tokens.read(token)):
        return UNKNOWN
    return _of_group(reference) if reference.kind == tokens.GROUP else _of_job(reference)


async def astatus(token: str) -> Status:
    return await sync_to_async(status)(token)


def _of_job(reference: tokens.Reference) -> Status:
    for trace in starmap(Trace, database.execute(TRACES, INDEXES_ONLY, id=reference.id)):
        stamp = tokens.stamp_of(from_epoch(trace.enqueued_at))
        proof = trace.task_token if reference.kind == tokens.TASK else stamp
        if proof and constant_time_compare(proof, reference.proof):
            return Status(
                state=trace.state,
                is_finished=trace.state not in ("waiting", "running"),
                done=trace.done,
                total=trace.total,
                message=_masked_message(trace),
                result=_result(trace),
                error=trace.error,
            )
    return UNKNOWN


def _masked_message(trace: Trace) -> str:
    if not trace.message or trace.arguments is None:
        return ""
    return Masker(trace.name, trace.arguments, trace.metadata).error(trace.message)


def _result(trace: Trace) -> Any:
    if trace.value is not None:
        with suppress(InvalidArguments, PermanentError):  # Its model or its tenant is gone.
            return origin.load_result(trace.name, trace.value, trace.metadata)
    return None


def _of_group(reference: tokens.Reference) -> Status:
    from django_jobgroups.reports.status import glance_at  # This module loads before the apps do.

    if not (found := glance_at(reference.id)):
        return UNKNOWN
    (snapshot, is_running), progress = found, found[0].progress
    if tokens.stamp_of(snapshot.group.created_at) != reference.proof:
        return UNKNOWN
    done = progress.total - progress.pending
    states: dict[str, State] = {
        "active": "running" if is_running or done else "waiting",
        "held": "failed",
        "cancelling": "cancelled",
        "cancelled": "cancelled",
        "completed": "succeeded",
    }
    state = states.get(snapshot.status, "waiting")
    is_finished = progress.has_ended or state == "failed"
    return Status(
        state=state,
        is_finished=is_finished,
        done=done,
        total=progress.total,
        failed=progress.failed,
        cancelled=progress.cancelled,
    )
