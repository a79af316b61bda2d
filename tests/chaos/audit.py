"""The promises, each as a query for the rows that break it."""

import os
from collections.abc import Iterable
from typing import Any

from django.db import connection

from django_jobgroups.conf import conf
from django_jobgroups.groups import ledger
from tests.chaos import (
    audit_history,
    audit_limits,
    audit_long_jobs,
    audit_singles,
    audit_trees,
    journal,
    logs,
)
from tests.chaos.liveness import LONGEST_WAIT_SECONDS

START_WITHIN_SECONDS = 0.25

# Each group, with the queue's counts beside the run's own record.
TALLY = f"""
    CREATE TEMPORARY TABLE own AS
    SELECT id AS group_id, effects, last_at, first_claimed_at, failures, has_failed,
           enqueued + offspring + callbacks AS jobs, effects + results + endings AS successes
    FROM jobgroups_group AS g,
    LATERAL (
        SELECT count(*) AS effects, coalesce(sum(enqueued), 0) AS offspring, max(at) AS last_at,
               min(claimed_at) AS first_claimed_at
        FROM chaos_effect WHERE group_id = g.id
    ) AS effects,
    LATERAL (
        SELECT coalesce(sum(enqueued), 0) AS enqueued FROM chaos_deed WHERE group_id = g.id
    ) AS deeds,
    LATERAL (SELECT count(*) AS results FROM jobgroups_result WHERE group_id = g.id) AS results,
    LATERAL (
        SELECT count(DISTINCT job_id) AS callbacks, count(chaos_ending.id) AS endings
        FROM chaos_callback LEFT JOIN chaos_ending USING (group_id) WHERE member_of = g.id
    ) AS callbacks,
    LATERAL (
        SELECT count(*) AS failures FROM jobgroups_job WHERE state = 'failed' AND group_id = g.id
    ) AS failures,
    LATERAL (
        SELECT g.id IN (SELECT group_id FROM chaos_run WHERE has_failed) AS has_failed
    ) AS runs;

    {audit_trees.LINE};

    CREATE TEMPORARY TABLE tally AS
    SELECT * FROM jobgroups_group AS g,
    LATERAL (
        SELECT n[1] AS total, n[2] AS succeeded, n[3] AS failed, n[4] AS cancelled
        FROM (SELECT {ledger.totals_of("g")} OFFSET 0) AS progress (n)
    ) AS counts
    JOIN (
        SELECT top_id, sum(jobs) AS jobs, sum(successes) AS successes, sum(effects) AS effects,
               sum(failures) AS failures, max(last_at) AS last_at,
               min(first_claimed_at) AS first_claimed_at,
               bool_or(failures > 0 AND passes_failures) AS has_failures,
               bool_or(has_failed AND passes_failures) AS had_failures
        FROM line JOIN own USING (group_id) GROUP BY top_id
    ) AS tree ON true WHERE top_id = g.id
"""

STAGES = """
    SELECT later.id FROM jobgroups_stage
    JOIN tally AS earlier ON earlier.id = earlier_id JOIN tally AS later ON later.id = later_id
"""


def _with_lateness(starts: str) -> str:
    """Take off the standstills of each start's process and of this one, which runs the relay."""
    return f"""
        SELECT start.job_id, extract(epoch FROM start.at - since - (
            SELECT coalesce(sum(upper(span) - lower(span)), '0') FROM unnest((
                SELECT range_agg(tstzrange(at - seconds * interval '1 s', at))
                       * tstzmultirange(tstzrange(since, start.at))
                FROM chaos_note WHERE kind = 'standstill' AND pid IN (start.pid, {os.getpid()})
                  AND at BETWEEN since AND start.at + '1 min'
            )) AS span
        ))::float AS seconds
        FROM ({starts}) AS start OFFSET 0
    """


STARTS_IN_BLOCKS = _with_lateness(f"""
    SELECT chaos_note.*, since FROM chaos_note JOIN {audit_trees.PAUSES} USING (group_id)
    WHERE kind = 'start' AND at > since AND at < coalesce(until, 'infinity')
    UNION ALL {audit_trees.STARTS_OF_CALLBACKS}
""")
STARTS_IN_PAUSES = _with_lateness(audit_limits.STARTS_IN_PAUSES)
STARTS_AFTER_EXPIRY = _with_lateness(audit_long_jobs.STARTS_AFTER_EXPIRY)

VIOLATIONS = {
    "an effect happened twice": "SELECT path FROM chaos_effect GROUP BY path HAVING count(*) > 1",
    "a job had its effect and is still there": """
        SELECT job_id FROM chaos_effect JOIN jobgroups_job ON jobgroups_job.id = job_id
    """,
    "a job is stranded": "SELECT id, state FROM jobgroups_job WHERE state <> 'failed'",
    "a sound job failed": """
        SELECT id, error_type FROM jobgroups_job
        WHERE state = 'failed' AND error_type !~ '[.](Doomed|PermanentError)$'
          AND NOT (name ~ 'Once$' AND error_type ~ 'JobInterrupted$')
    """,
    "a fault used an attempt": "SELECT path FROM chaos_effect WHERE attempt <> expected_attempt",
    "a completed group lost a job": """
        SELECT id FROM jobgroups_group JOIN own ON group_id = id
        WHERE state = 'completed' AND jobs <> successes + failures + (
            SELECT count(DISTINCT job_id) FROM chaos_exit WHERE group_id = own.group_id
            AND (cause <> 'cancelled' OR job_id NOT IN (SELECT id FROM jobgroups_result))
        )
    """,
    "a failed job was deleted unasked": """
        SELECT asked, deleted FROM (SELECT sum(discarded) AS asked FROM chaos_deed) AS d,
             (SELECT count(*) AS deleted FROM chaos_exit WHERE cause = 'discarded') AS e
        WHERE asked <> deleted
    """,
    "a group's counts are wrong": """
        SELECT id FROM tally
        WHERE (total, succeeded, failed) <> (jobs, successes, failures)
           OR (finished_at IS NOT NULL AND total <> succeeded + failed + cancelled)
    """,
    "a group did not end": "SELECT id, state FROM tally WHERE finished_at IS NULL",
    # A successor has none, and a cancel of the parent may discard a completion job.
    "a group did not get exactly its one callback": """
        SELECT g.id FROM tally AS g LEFT JOIN tally AS parent ON parent.id = g.parent_id,
        LATERAL (SELECT ARRAY (SELECT state FROM chaos_ending WHERE group_id = g.id)) AS e (ran)
        WHERE g.finished_at IS NOT NULL AND g.predecessor_id IS NULL AND (
            ARRAY (SELECT member_of FROM chaos_callback WHERE group_id = g.id)
            <> ARRAY [g.parent_id]
            OR ran <> ARRAY [g.state] AND (
                ran = '{}' AND g.state = 'completed' AND parent.state = 'cancelled'
            ) IS NOT TRUE
        )
    """,
    "a group ended early": """
        SELECT tally.id FROM tally LEFT JOIN chaos_ending ON group_id = tally.id
        WHERE last_at > finished_at OR effects_seen <> effects
           OR (tally.state = 'completed' AND (blocked OR NOT queueing_complete))
    """,
    "a group went against its failure policy": """
        SELECT id FROM tally
        WHERE (state = 'completed' AND has_failures AND failure_policy <> 'continue')
           OR (cancel_reason ~ '^(Job|A job) ' AND NOT (had_failures AND failure_policy = 'cancel'))
           OR (state = 'cancelled' AND cancel_reason = '')
    """,
    "a stage did not wait for an earlier one": f"""{STAGES}
        WHERE (later.effects > 0 OR later.state = 'completed') AND (
            earlier.state <> 'completed'
            OR earlier.finished_at > least(later.first_claimed_at, later.finished_at)
        )
    """,
    "a member of a blocked or cancelled group was claimed": f"""
        SELECT job_id FROM chaos_run JOIN {audit_trees.PAUSES} USING (group_id)
        WHERE asked_at > since AND claimed_at < coalesce(until, 'infinity')
          AND job_id NOT IN ({audit_trees.CANCELLATION_JOBS})
    """,
    "a member of a blocked or cancelled group started late": f"""
        SELECT * FROM ({STARTS_IN_BLOCKS}) AS starts WHERE seconds > {START_WITHIN_SECONDS}
    """,
    "a paused job started late": f"""
        SELECT * FROM ({STARTS_IN_PAUSES}) AS starts WHERE seconds > {START_WITHIN_SECONDS}
    """,
    "an expired job started": f"""
        SELECT * FROM ({STARTS_AFTER_EXPIRY}) AS starts WHERE seconds > {START_WITHIN_SECONDS}
    """,
    "more members ran at once than max_concurrency": """
        SELECT one.path FROM tally JOIN chaos_effect AS one ON one.group_id = tally.id
        WHERE max_concurrency IS NOT NULL AND max_concurrency < (
            SELECT count(*) FROM chaos_effect
            WHERE group_id = tally.id AND one.at BETWEEN claimed_at AND at
        )
    """,
    "a queue ran faster than its rate limit": f"""
        SELECT claimed_at FROM (
            SELECT claimed_at, count(*) OVER (ORDER BY claimed_at RANGE '2 s' PRECEDING) AS claims
            FROM chaos_effect WHERE queue = 'limited' AND claimed_at IS NOT NULL
        ) AS windows
        WHERE claims > 2 * 1.1 * {conf().rate_limits["limited"].removesuffix("/s")}
    """,
    "runnable work waited long beside a live worker": f"""
        SELECT text, seconds FROM chaos_note
        WHERE kind = 'probe' AND seconds > {LONGEST_WAIT_SECONDS}
    """,
    "a timeout used no attempt": """
        SELECT job_id FROM chaos_note WHERE kind IN ('overrun', 'timeout', 'next attempt')
        GROUP BY job_id HAVING NOT array_agg(kind) @> '{timeout, next attempt}'
    """,
    "a program outlived its attempt": "SELECT job_id FROM chaos_note WHERE kind = 'survivor'",
    "a job found another's session state": """
        SELECT job_id, text FROM chaos_note WHERE kind = 'state found'
    """,
    "a write had the wrong tenant": """
        SELECT job_id FROM chaos_effect JOIN jobgroups_group AS g ON g.id = group_id
        WHERE tenant IS DISTINCT FROM nullif(metadata, '')::json ->> 'tenant'
        UNION ALL SELECT number FROM chaos_mark WHERE kind = 'wrong tenant'
    """,
    "a fault waited in vain": "SELECT text FROM chaos_note WHERE kind = 'in vain'",
    **audit_limits.VIOLATIONS,
    **audit_trees.VIOLATIONS,
    **audit_long_jobs.VIOLATIONS,
    **audit_history.VIOLATIONS,
    **audit_singles.VIOLATIONS,
}

ROOTS = "FROM tally WHERE parent_id IS NULL AND predecessor_id IS NULL"

FIGURES = {
    "groups": f"count(*) {ROOTS}",
    "groups completed": f"count(*) {ROOTS} AND state = 'completed'",
    "groups cancelled": f"count(*) {ROOTS} AND state = 'cancelled'",
    "later stages": "count(DISTINCT later_id) FROM jobgroups_stage",
    "groups with max_concurrency": "count(max_concurrency) FROM tally",
    "blocks": "count(*) FROM chaos_pause WHERE cause = 'block'",
    "cancels": "count(*) FROM chaos_pause WHERE cause <> 'block'",
    "jobs": "sum(total) FROM tally WHERE parent_id IS NULL",
    "jobs succeeded": "sum(succeeded) FROM tally WHERE parent_id IS NULL",
    "jobs failed": "sum(failed) FROM tally WHERE parent_id IS NULL",
    "jobs cancelled": "sum(cancelled) FROM tally WHERE parent_id IS NULL",
    "jobs retried": "count(*) FROM chaos_effect WHERE attempt > 1",
    "jobs rate-limited": "count(*) FROM chaos_effect WHERE queue = 'limited'",
    "jobs hit by a fault": "count(*) FROM chaos_effect WHERE crashes > 0",
    "jobs that timed out": "count(DISTINCT job_id) FROM chaos_note WHERE kind = 'timeout'",
    "jobs that set session state": "count(*) FROM chaos_note WHERE kind = 'state set'",
    "writes as a tenant": "count(tenant) FROM chaos_effect",
    "async writes checked for their tenant": "count(*) FROM chaos_mark WHERE kind ~ 'tenant'",
    "programs": "count(*) FROM chaos_note WHERE kind = 'program'",
    "transactions that locked rows": "count(*) FROM chaos_note WHERE kind = 'locks'",
    "probes": "count(DISTINCT job_id) FROM chaos_note WHERE kind = 'probe'",
    "ms at most for a probe": "1000 * max(seconds) FROM chaos_note WHERE kind = 'probe'",
    **audit_limits.FIGURES,
    **audit_trees.FIGURES,
    **audit_long_jobs.FIGURES,
    **audit_history.FIGURES,
    **audit_singles.FIGURES,
    "ms at most from a block to a start": f"1000 * max(seconds) FROM ({STARTS_IN_BLOCKS}) AS s",
    "ms at most from a pause to a start": f"1000 * max(seconds) FROM ({STARTS_IN_PAUSES}) AS s",
}


def count(cursor: Any, labels: Iterable[str]) -> dict[str, int]:
    """Load the journal and the tallies, and return these figures."""
    journal.load()
    cursor.execute(f"SET jit = off; ANALYZE; {TALLY}; ANALYZE own, line, tally")
    return {
        label: int(cursor.execute(f"SELECT {FIGURES[label]}").fetchone()[0] or 0)
        for label in labels
    }


def audit() -> tuple[dict[str, int], dict[str, list[Any]]]:
    """Return the run's figures, and the offending rows for each promise."""
    with connection.cursor() as cursor:
        figures = count(cursor, FIGURES)
        violations = {label: cursor.execute(sql).fetchall() for label, sql in VIOLATIONS.items()}
    return figures | logs.figures(), violations | logs.violations()
