"""How much room a job's gates have: its keys, its group's ``max_concurrency`` and its queue's rate.

A gate has no counter that could leak. Its running jobs are counted, and an ordered key's oldest job
is looked up, under a lock that lasts for one statement.
"""

from django_jobgroups.claiming.lanes import GIVEN_LANES, LOOK_PAST, LaneKind, jobs_in
from django_jobgroups.db.prepared import Prepared
from django_jobgroups.db.sql import NOW
from django_jobgroups.job.eligibility import (
    DECIDING_COLUMNS,
    FURTHER_KEYS,
    any_key_is_paused,
    further_limits_of,
    may_start,
    oldest_of_key,
    queue_is_paused,
)
from django_jobgroups.limits import rates
from django_jobgroups.limits.limit import Scope

NAME = "(scope || ':' || target)"  # As in ``Lane.gates()``.

# The gates share a fixed number of locks, as the server's lock table is small.
LOCK_CLASS = 1785684584
_LOCK_NUMBER = "hashtext({}) & 2047"

# The claim that follows needs a snapshot taken under the locks, so a setting says which were free.
LOCK = Prepared(f"""
    SELECT set_config('jobgroups.gates', coalesce(jsonb_object_agg(gate, true)::text, '[]'), true)
    FROM json_array_elements_text(%(gates)s) AS gate
    WHERE pg_try_advisory_xact_lock({LOCK_CLASS}, {_LOCK_NUMBER.format("gate")})
""")
IS_LOCKED = f"(SELECT current_setting('jobgroups.gates')::jsonb) ? {NAME}"

# What ``gates_of()`` reads, beside the ``DECIDING_COLUMNS``.
LIMIT_COLUMNS = "limit_concurrency, limit_rate, limit_ordered, group_has_limit"


def gates_of(job: str, queue_rate: str) -> str:
    """A query for the gates of a job, given the name of its row, with the job's own numbers."""
    return f"""(
        SELECT '{Scope.KEY}'::text, {job}.limit_key, NULL::bigint, {job}.limit_concurrency,
               {job}.limit_rate, {job}.limit_ordered
        WHERE {job}.limit_key IS NOT NULL
        UNION ALL
        SELECT '{Scope.KEY}', key, NULL, concurrency, rate, NULL FROM {further_limits_of(job)}
        WHERE {job}.further_limits IS NOT NULL
        UNION ALL
        SELECT '{Scope.GROUP}', {job}.group_id::text, {job}.group_id, NULL, NULL, NULL
        WHERE {job}.group_has_limit
        UNION ALL
        SELECT '{Scope.QUEUE}', {job}.queue, NULL, NULL, {queue_rate}, NULL
        WHERE {queue_rate} IS NOT NULL
    ) AS gate (scope, target, gate_group_id, own_concurrency, own_rate, is_ordered)"""


def _running(summary: str, column: str, value: str, condition: str = "", order: str = "") -> str:
    """SQL for an aggregate over running jobs. The range and the order only steer the planner."""
    return f"""(SELECT {summary} FROM (
        SELECT started_at FROM jobgroups_job
        WHERE state = 'running' AND {column} BETWEEN {value} AND {value} {condition}
        ORDER BY {column} {order}
    ) AS running)"""


def running_with(key: str, summary: str = "count(*)") -> list[str]:
    """The aggregate for each place that the key can have among a job's limits."""
    has_more = "AND further_limits IS NOT NULL"
    further = (_running(summary, each, key, has_more) for each in FURTHER_KEYS)
    return [_running(summary, "limit_key", key, order=", worker_id"), *further]


def running_in(group_id: str, summary: str = "count(*)") -> str:
    return _running(summary, "group_id", group_id, order=", priority DESC")


# The id and the priority of the job that a place is kept for, if the gate has one.
_RESERVED = f"""((
    SELECT jsonb_object_agg(gate, ARRAY [job_id, priority]) FROM jobgroups_reservation, LATERAL (
        SELECT priority FROM jobgroups_job WHERE id = job_id AND (state = 'ready') IS TRUE OFFSET 0
    ) AS job
    WHERE gate > '' AND until > {NOW}
) -> {NAME})"""


# The numbers that win over a job's own.
_STORED_NUMBERS = """
    SELECT concurrency, rate FROM jobgroups_override AS override
    WHERE override.scope = used.scope AND override.target = used.target
    UNION ALL
    SELECT max_concurrency, NULL FROM jobgroups_group
    WHERE gate_group_id IS NOT NULL AND id = gate_group_id
"""


def room_for(columns: str) -> str:
    """The queries of a WITH. For each gate of each ``candidate``, ``room`` says what it has left.

    That keeps these columns of the candidate.
    """
    return f"""
        passage AS MATERIALIZED (
            SELECT {columns}, gate.*, id AS own_id, lane_priority
            FROM candidate AS job, LATERAL {gates_of("job", "job.queue_rate")}
        ),
        gate AS MATERIALIZED (
            SELECT scope, target, stored.*, bucket.*, clock_timestamp() AS read_at,
                   {_RESERVED} AS reserved, CASE
                WHEN NOT has_concurrency AND set_concurrency IS NULL THEN NULL
                WHEN gate_group_id IS NULL THEN {" + ".join(running_with("target"))}
                ELSE {running_in("gate_group_id")}
            END AS running
            FROM (
                SELECT scope, target, gate_group_id, bool_or(own_rate IS NOT NULL) AS has_rate,
                       bool_or(own_concurrency IS NOT NULL OR is_ordered IS TRUE) AS has_concurrency
                FROM passage GROUP BY 1, 2, 3
            ) AS used
            LEFT JOIN LATERAL ({_STORED_NUMBERS} LIMIT 1) AS stored (set_concurrency, set_rate)
            ON true
            LEFT JOIN LATERAL (
                SELECT spent, spent_at FROM jobgroups_key_bucket
                WHERE (has_rate OR set_rate IS NOT NULL) AND key = {rates.BUCKET_KEY} LIMIT 1
            ) AS bucket ON true
        ),
        room AS MATERIALIZED (
            SELECT {columns}, scope, target, running, concurrency, rate, read_at, bucket.*,
                   ((reserved -> 0)::bigint = own_id) IS TRUE AS has_reserved,
                   (((reserved -> 0)::bigint <> own_id AND (reserved -> 1)::int >= lane_priority)
                    IS TRUE)::int AS kept
            FROM (
                SELECT *, CASE WHEN %(heeds_rates)s THEN coalesce(set_rate, own_rate) END AS rate,
                       CASE WHEN is_ordered THEN 1 ELSE coalesce(set_concurrency, own_concurrency)
                       END AS concurrency
                -- Each has its match. FULL only keeps the planner from a nested loop.
                FROM passage FULL JOIN gate USING (scope, target) OFFSET 0
            ) AS numbers LEFT JOIN LATERAL ({rates.BUCKET}) AS bucket ON true
        )
    """


def passing(columns: str, is_locked: str = "true") -> str:
    """A query for these columns of the candidates for which all gates have room together.

    The lanes go in rounds. At each gate, no job overtakes one that has to wait.
    """
    order = "has_reserved DESC, round, position"
    in_line = f"PARTITION BY scope, target ORDER BY {order} ROWS UNBOUNDED PRECEDING"
    return f"""
        SELECT {columns}, bool_or(concurrency IS NOT NULL OR rate IS NOT NULL) AS has_numbers
        FROM (
            SELECT *, bool_and(
                {is_locked} AND (running + place > concurrency OR place > tokens) IS NOT TRUE
            ) OVER ({in_line}) AS passes
            FROM (SELECT *, kept + row_number() OVER ({in_line}) AS place FROM room) AS placed
        ) AS judged
        GROUP BY {columns} HAVING bool_and(passes)
    """


def next_jobs(count: str) -> str:
    """A query for the next jobs of ``lane`` that nothing but its gates may keep back."""
    columns = f"ctid AS row_id, id, run_after, {DECIDING_COLUMNS}, {LIMIT_COLUMNS}"
    far = f"LIMIT {count} + {LOOK_PAST}"
    return f"""
        SELECT *, bool_and(limit_ordered IS NOT TRUE OR id = {oldest_of_key("lane.key")})
                  OVER (ROWS UNBOUNDED PRECEDING) AS is_in_order
        FROM (
            (SELECT {columns} {jobs_in(LaneKind.KEY, "AND lane.key IS NOT NULL")} {far})
            UNION ALL (SELECT {columns} {jobs_in(LaneKind.GROUP, "AND lane.key IS NULL")} {far})
        ) AS job
        WHERE {may_start("job")}
          -- This only spares the look at each job of a paused lane.
          AND NOT {queue_is_paused("lane.queue")} AND NOT {any_key_is_paused("lane", "lane.key")}
        LIMIT {count}
    """


def candidates(jobs: str, lanes: str = GIVEN_LANES) -> str:
    """The first query of a WITH. A turn's lanes share its rounds, the oldest job first."""
    return f"""
        candidate AS MATERIALIZED (
            SELECT position, queue_rate, lane.priority AS lane_priority, job.*, row_number() OVER (
                PARTITION BY lane.key COLLATE "C", lane.group_id ORDER BY job.id
            ) AS round
            FROM {lanes}, LATERAL ({jobs}) AS job
        )
    """


def refunding(jobs: str) -> str:
    """The queries of a WITH that give back the tokens of claimed jobs which have not started.

    They wait for the gates' locks, in order, or a claim could write over the refund.
    """
    return f"""
        charged AS MATERIALIZED (
            SELECT {rates.BUCKET_KEY} AS key, {_LOCK_NUMBER.format(NAME)} AS lock_number,
                   count(*), min(started_at) AS taken_at
            FROM {jobs} AS job, LATERAL {gates_of("job", "'any'::text")}
            WHERE (SELECT true FROM jobgroups_key_bucket WHERE key = {rates.BUCKET_KEY})
              AND (own_rate IS NOT NULL OR (
                  SELECT rate IS NOT NULL FROM jobgroups_override AS override
                  WHERE override.scope = gate.scope AND override.target = gate.target
              ))
            GROUP BY 1, 2 ORDER BY 2
        ),
        waited_for AS MATERIALIZED (
            SELECT *, pg_advisory_xact_lock({LOCK_CLASS}, lock_number)::text FROM charged
        ),
        refunded AS ({rates.refunding("waited_for")})
    """
