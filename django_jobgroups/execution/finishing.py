"""The ways out of the running state. Each passes over a claim that is lost, and a locked row."""

from collections.abc import Mapping, Sequence
from functools import cache

import msgspec

from django_jobgroups.db import encoding
from django_jobgroups.db.database import Statement
from django_jobgroups.db.prepared import Prepared
from django_jobgroups.db.refusals import count_of_locked
from django_jobgroups.db.sql import NOW, as_json
from django_jobgroups.groups.ledger import entries_for
from django_jobgroups.history import recording
from django_jobgroups.history.outcomes import AttemptOutcome
from django_jobgroups.job import endings
from django_jobgroups.job.eligibility import DUE_STATE
from django_jobgroups.job.rows import CLAIMED, Claim, Interruption, pairs
from django_jobgroups.limits import gates
from django_jobgroups.limits.limit import Scope

ERRORS_KEPT = 20


class Transition(msgspec.Struct, gc=False, kw_only=True, omit_defaults=True):
    """How the row of a job that has not succeeded changes. None leaves a column as it is."""

    fails: bool = False
    cancels: bool = False
    delay: float | None = None
    error_type: str | None = None
    traceback: str | None = None
    message: str | None = None  # For the customer of a job that fails.
    uses_attempt: bool = False
    is_unstarted: bool = False  # It keeps its unique key and its expiry.
    paused_keys: Sequence[tuple[str, str]] = ()  # Each also without its secrets.
    is_unknown: bool | None = None
    crashes: int | None = None
    free_retries: int | None = None
    quarantined: bool | None = None
    interruption: str | None = None
    # What the history is to say, if anything.
    outcome: str | None = None
    worker: str | None = None
    masked_traceback: str | None = None


KEPT_COLUMNS = """
    id, group_id, name, queue, priority, arguments, run_after, enqueued_at, started_at, attempts,
    errors, worker_id, metadata
"""

SUCCEED = f"""
    WITH locked AS MATERIALIZED (
        SELECT ctid FROM jobgroups_job WHERE {CLAIMED} FOR UPDATE SKIP LOCKED
    ),
    done AS (
        DELETE FROM jobgroups_job WHERE ctid = ANY (ARRAY (SELECT ctid FROM locked))
        RETURNING {{columns}}
    ),
    counted AS ({entries_for("done", succeeded="count(*)", first_success_at=NOW)}),
    {recording.of_successes("done")} {{keep}}
    SELECT {count_of_locked("done")}
"""

KEEP_RESULTS = f"""
    , kept AS (
        INSERT INTO jobgroups_result ({KEPT_COLUMNS}, value)
        SELECT {KEPT_COLUMNS}, %(results)s::jsonb ->> id::text
        FROM done WHERE %(results)s::jsonb ? id::text
    )
"""

REMOVE_RECEIPTS = f"""
    , receipt AS (
        DELETE FROM jobgroups_receipt
        WHERE job_id = ANY (ARRAY (SELECT id FROM done)) AND voided_at IS NULL
        RETURNING job_id, result
    ),
    kept_from_receipt AS (
        INSERT INTO jobgroups_result ({KEPT_COLUMNS}, value)
        SELECT {KEPT_COLUMNS}, result FROM receipt JOIN done ON id = job_id WHERE result IS NOT NULL
    )
"""

GIVEN = "%(transitions)s::jsonb -> id::text"

_IS_DISCARDED = f"({GIVEN} ?& ARRAY ['cancels', 'fails'])"
# A task's result tells of it as of a failed job.
_AS_FAILED = f"""to_jsonb(cancelled) || jsonb_build_object(
    'state', 'failed', 'finished_at', {NOW}, 'value', NULL, 'attempts', attempts + 1,
    'error_type', {GIVEN} -> 'error_type', 'last_error', {GIVEN} -> 'traceback',
    'errors', coalesce(errors, '[]') || jsonb_build_object(
        'type', {GIVEN} -> 'error_type', 'traceback', {GIVEN} -> 'traceback',
        'worker_id', worker_id, 'started_at', started_at
    )
)"""
_ENDINGS = endings.of_deleted(
    "cancelled",
    state=f"CASE WHEN {_IS_DISCARDED} THEN 'failed' ELSE 'cancelled' END",
    message=f"CASE WHEN {_IS_DISCARDED} THEN {GIVEN} ->> 'message' END",
    job=f"CASE WHEN {_IS_DISCARDED} AND {endings.TASK_TOKEN} IS NOT NULL THEN {_AS_FAILED} END",
)

# A cancelled job goes, unless it is an at_most_once job that has failed and awaits a person.
# The token rises on the way out too, so a matching token always means "running".
# An attempt that leaves an error pending is recorded by the one that raises that error, so the
# job keeps the time at which it was due.
APPLY_TRANSITIONS = f"""
    WITH locked AS MATERIALIZED (
        SELECT ctid, {recording.JOB_COLUMNS}, limit_key, further_limits, {gates.LIMIT_COLUMNS},
        {GIVEN} ? 'cancels' OR (
            is_cancelled AND NOT (interruption = '{Interruption.STARTED}' AND {GIVEN} ? 'fails')
        ) AS is_deleted
        FROM jobgroups_job WHERE {CLAIMED} FOR UPDATE SKIP LOCKED
    ),
    cancelled AS (
        DELETE FROM jobgroups_job
        WHERE ctid = ANY (ARRAY (SELECT ctid FROM locked WHERE is_deleted)) RETURNING *
    ),
    {_ENDINGS},
    changed AS (
        UPDATE jobgroups_job AS job SET claim = claim + 1, worker_id = NULL, is_cancelled = false, (
            state, run_after, failed_at, unique_key, expires_at, unknown_since, crashes,
            free_retries, quarantined, interruption, error_type, last_error, attempts, errors
        ) = (
            SELECT CASE WHEN fails THEN 'failed' WHEN delay > 0 THEN 'scheduled'
                        ELSE {DUE_STATE} END,
                   CASE WHEN delay > 0 OR coalesce(given.interruption, job.interruption) = ''
                        THEN coalesce({NOW} + delay * interval '1 second', job.run_after)
                        ELSE job.run_after END,
                   CASE WHEN fails THEN {NOW} END,
                   CASE WHEN is_unstarted THEN job.unique_key END,
                   CASE WHEN is_unstarted THEN job.expires_at END,
                   CASE WHEN is_unknown THEN coalesce(job.unknown_since, {NOW})
                        WHEN is_unknown IS NULL THEN job.unknown_since END,
                   coalesce(given.crashes, job.crashes),
                   coalesce(given.free_retries, job.free_retries),
                   coalesce(given.quarantined, job.quarantined),
                   coalesce(given.interruption, job.interruption),
                   coalesce(given.error_type, job.error_type),
                   coalesce(traceback, job.last_error),
                   job.attempts + (uses_attempt IS TRUE)::integer,
                   CASE WHEN uses_attempt THEN jsonb_path_query_array(
                       coalesce(job.errors, '[]') || jsonb_build_object(
                           'type', given.error_type, 'traceback', traceback,
                           'worker_id', job.worker_id, 'started_at', job.started_at,
                           'message', message
                       ),
                       '$[last - {ERRORS_KEPT - 1} to last]'
                   ) ELSE job.errors END
            FROM jsonb_to_record(%(transitions)s::jsonb -> job.id::text) AS given (
                fails boolean, delay float, error_type text, traceback text, uses_attempt boolean,
                is_unstarted boolean, is_unknown boolean, crashes smallint,
                free_retries smallint, quarantined boolean, interruption text, message text
            )
        )
        WHERE ctid = ANY (ARRAY (SELECT ctid FROM locked WHERE NOT is_deleted))
        RETURNING id, group_id, root_id, state, run_after, interruption
    ),
    paused AS (
        INSERT INTO jobgroups_pause (scope, target, until, shown_as)
        SELECT '{Scope.SNOOZE}', pair ->> 0, run_after, pair ->> 1
        FROM changed, jsonb_array_elements({GIVEN} -> 'paused_keys') AS pair
        WHERE state = 'scheduled'
    ),
    counted AS ({entries_for("changed", failed="count(*) FILTER (WHERE state = 'failed')")}),
    counted_out AS ({entries_for("cancelled", cancelled="count(*)")}),
    ended AS (
        SELECT locked.*, worker,
               CASE WHEN is_deleted AND cancels IS NULL THEN '{AttemptOutcome.CANCELLED}'
                    ELSE given.outcome END AS outcome,
               coalesce(error_type, '') AS recorded_error,
               coalesce(masked_traceback, given.traceback, '') AS traceback
        FROM locked, jsonb_to_record({GIVEN}) AS given (
            outcome text, cancels boolean, worker text, error_type text, traceback text,
            masked_traceback text
        )
        WHERE (id IN (SELECT id FROM cancelled) OR (
            given.outcome IS NOT NULL AND id IN (SELECT id FROM changed WHERE interruption = '')
        )) IS TRUE
    ),
    {recording.of_others("ended")},
    written AS (SELECT FROM changed UNION ALL SELECT FROM cancelled)
"""

_UNSTARTED = f"(SELECT * FROM locked WHERE {GIVEN} ? 'is_unstarted')"
REFUND = f", {gates.refunding(_UNSTARTED)}"


def success_of(
    claims: Sequence[Claim],
    results: Mapping[int, str],
    *,
    has_receipts: bool = False,
    records: bool = True,
) -> Statement:
    """The statement that deletes the jobs, keeps the results given by job id, and counts them.

    Here and in the next, the claims are in order of id.
    """
    sql = _succeeding(bool(results), has_receipts)
    given = {
        "results": _as_json_of_documents(results),
        "worker": claims[0].notes.process or recording.process_name(),
        "unrecorded": list({claim.name for claim in claims if not claim.notes.records_success})
        or "{}",
        **recording.timings(claims),
        **recording.keeping(records),
    }
    return Statement(sql, {**pairs(claims), **given})


def transitions_of(
    claims: Sequence[Claim], transitions: Mapping[int, Transition], *, records: bool = True
) -> Statement:
    """The statement that changes each job as the transition under its id says, and counts them."""
    for claim in claims:
        change = transitions[claim.id]
        change.worker = claim.notes.process or recording.process_name()
        texts = change.error_type, change.traceback, change.message, claim.notes.masked_traceback
        change.error_type, change.traceback, change.message, change.masked_traceback = (
            text and encoding.escaped(text) for text in texts
        )
    given = {
        "transitions": as_json(transitions),
        **recording.timings(claims),
        **recording.keeping(records),
    }
    refunds = any(each.is_unstarted for each in transitions.values())
    return Statement(_applying_transitions(refunds), {**pairs(claims), **given})


@cache
def _applying_transitions(refunds: bool) -> str:
    return Prepared(f"{APPLY_TRANSITIONS} {REFUND * refunds} SELECT {count_of_locked('written')}")


@cache
def _succeeding(has_results: bool, has_receipts: bool) -> str:
    keep = KEEP_RESULTS * has_results + REMOVE_RECEIPTS * has_receipts
    columns = f"{KEPT_COLUMNS}, root_id" if keep else recording.JOB_COLUMNS
    return Prepared(SUCCEED.format(columns=columns, keep=keep))


def _as_json_of_documents(by_id: Mapping[int, str]) -> str:
    return as_json({job_id: encoding.escaped_json(text) for job_id, text in by_id.items()})
