"""Recording attempts, in the statements that write their outcomes."""

import os
import socket
from collections.abc import Sequence
from functools import cache

from django_jobgroups.conf import conf
from django_jobgroups.db.sql import NOW, array
from django_jobgroups.history.metrics import bucket_of
from django_jobgroups.history.outcomes import AttemptOutcome
from django_jobgroups.job.rows import Claim

MAX_ARGUMENT_BYTES = 2000

# What a record takes from the job's row.
JOB_COLUMNS = """
    id, group_id, root_id, name, queue, arguments, run_after, enqueued_at, started_at, attempts
"""

# A claim comes some time before the start, so the worker gives both spans, in microseconds.
# The ids are in order, which makes this a binary search.
_PLACE = "width_bucket(id, %(ids)s::bigint[])"
TIMED_IN_BATCH = f"(%(delays)s::bigint[])[{_PLACE}]", f"(%(durations)s::bigint[])[{_PLACE}]"
UNKNOWN = -1  # A duration that counts up to now.


_SUCCESS = f"'{AttemptOutcome.SUCCEEDED}'::text, %(worker)s::text, ''::text, ''::text"
_IS_RECORDED = "name <> ALL (%(unrecorded)s::text[])"
_SMALL_ARGUMENTS = f"CASE WHEN octet_length(arguments) < {MAX_ARGUMENT_BYTES} THEN arguments END"
_INSERT_ATTEMPT = """INSERT INTO jobgroups_attempt (
    job_id, name, queue, group_id, arguments, enqueued_at, attempt, due_at, started_at,
    finished_at, outcome, worker, error_type, traceback
)"""
_INSERT_TALLY = """INSERT INTO jobgroups_tally (
    finished_at, name, queue, outcome, run_bucket, wait_bucket, attempts, run, wait
)"""


def of_successes(source: str) -> str:
    return _recording(source, _SUCCESS, TIMED_IN_BATCH, _IS_RECORDED)


def of_others(source: str) -> str:
    """Record attempts whose ``source`` also has an outcome, a worker, an error and a traceback."""
    return _recording(source, "outcome, worker, recorded_error, traceback", TIMED_IN_BATCH)


def of_unstarted(source: str, outcome: AttemptOutcome) -> str:
    return _recording(
        source, f"'{outcome}'::text, ''::text, ''::text, ''::text", ("NULL::int",) * 2
    )


def _recording(source: str, details: str, timing: tuple[str, str], is_wanted: str = "true") -> str:
    """The queries of a WITH that record attempts, for a source that has the ``JOB_COLUMNS``."""
    run, wait = (
        f"date_part('epoch', {span})" for span in ("finished_at - began_at", "began_at - due_at")
    )
    return f"""
        attempt (
            job_id, name, queue, group_id, arguments, enqueued_at, attempt, due_at, began_at,
            finished_at, outcome, worker, error_type, traceback
        ) AS MATERIALIZED (
            SELECT id, name, queue, group_id, {_SMALL_ARGUMENTS},
                   enqueued_at, attempts + 1, least(greatest(run_after, enqueued_at), began_at),
                   began_at,
                   CASE WHEN duration >= 0 THEN began_at + duration * interval '1 microsecond'
                        ELSE greatest({NOW}, began_at) END,
                   {details}
            FROM (
                SELECT *, {timing[1]} AS duration,
                       started_at + nullif({timing[0]}, {UNKNOWN}) * interval '1 microsecond'
                       AS began_at
                FROM {source} OFFSET 0
            ) AS timed
        ),
        recorded AS (
            {_INSERT_ATTEMPT}
            SELECT * FROM attempt WHERE %(keeps_history)s AND {is_wanted}
        ),
        tallied AS (
            {_INSERT_TALLY}
            SELECT {NOW}, name, queue, outcome, {bucket_of("run")}, {bucket_of("wait")}, count(*),
                   sum(run), sum(wait)
            FROM (
                SELECT name, queue, outcome, {run} AS run, {wait} AS wait FROM attempt OFFSET 0
            ) AS spans WHERE %(keeps_tallies)s
            GROUP BY 2, 3, 4, 5, 6
        )
    """


def keeping(records: bool = True) -> dict[str, bool]:
    """The parameters that every recording statement needs."""
    return {"keeps_history": records and bool(conf().keep_history), "keeps_tallies": records}


def timings(claims: Sequence[Claim]) -> dict[str, str]:
    """The parameters of ``TIMED_IN_BATCH``, for claims in order of id."""
    delays, durations = zip(*map(_timing_of, claims), strict=True) if claims else ((), ())
    return {"delays": array(delays), "durations": array(durations)}


def _timing_of(claim: Claim) -> tuple[int, int]:
    if claim.notes.began_at is None:  # It has not begun, or it is another process's.
        return (UNKNOWN if claim.notes.claimed_at else 0), UNKNOWN
    if claim.interruption:  # It only reports on an attempt that never did, whose start is kept.
        return 0, UNKNOWN
    delay = claim.notes.began_at - (claim.notes.claimed_at or claim.notes.began_at)
    return int(delay * 1e6), int((claim.notes.ended_at - claim.notes.began_at) * 1e6)


def process_name(pid: int | None = None) -> str:
    return f"{_host_name()}:{pid or os.getpid()}"


@cache
def _host_name() -> str:
    return socket.gethostname()
