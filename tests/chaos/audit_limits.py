"""The promises of keys, pauses and overrides, each as a query for the rows that break it.

A claim read the tables at some time between its ``asked_at`` and its ``claimed_at``. Each query
takes the end that favours the queue, so a slow machine cannot cause a violation.
"""

from tests.chaos.models import NO_GROUP

COVERS = """control.target = CASE control.scope
    WHEN 'queue' THEN run.queue WHEN 'job' THEN run.name ELSE run.key END
"""
UNTIL = "coalesce(control.until, 'infinity')"

# Each claim that a control certainly applied to.
CONTROLLED = f"""
    chaos_control AS control JOIN chaos_run AS run ON {COVERS}
    AND run.asked_at > control.since AND run.asked_at < {UNTIL} AND run.claimed_at < {UNTIL}
"""

# Recovery ends the run of a worker that is presumed dead, although its job may go on.
AT_ONCE = """(
    SELECT count(*) FROM chaos_run WHERE key = run.key AND claimed_at <= run.claimed_at
    AND coalesce(ended_at, 'infinity') > run.claimed_at
)"""

KEPT_ITS_TOKEN = "was_handed_back IS NOT TRUE"
NEEDS_A_PLACE, NEEDS_QUOTA = (f"further_limits ~ 'shared:{key}'" for key in ("places", "quota"))

STARTS_IN_PAUSES = f"""
    SELECT start.*, since FROM chaos_control AS control
    JOIN chaos_note AS start ON kind = 'start' AND at > since AND at < {UNTIL}
    WHERE scope <> 'override'
      AND EXISTS (SELECT FROM chaos_run AS run WHERE job_id = start.job_id AND {COVERS})
"""


def _exceeds(rate: str, until: str = "'infinity'") -> str:
    """Whether the second that begins with ``run`` had too many claims of its key."""
    return f"""{rate} IS NOT NULL AND 1.1 * split_part({rate}, '/', 1)::integer < (
        SELECT count(*) FROM chaos_run WHERE key = run.key AND asked_at >= run.asked_at
        AND claimed_at < least(run.asked_at + interval '1 s', {until}) AND {KEPT_ITS_TOKEN}
    )"""


VIOLATIONS = {
    "more of a key's jobs ran at once than its concurrency": f"""
        SELECT key, job_id FROM chaos_run AS run
        WHERE concurrency IS NOT NULL AND {AT_ONCE} > concurrency
    """,
    "more of a key's jobs ran at once than its override": f"""
        SELECT key, job_id FROM {CONTROLLED}
        WHERE control.concurrency IS NOT NULL AND {AT_ONCE} > control.concurrency
    """,
    "ordered jobs ran at once": f"""
        SELECT key, job_id FROM chaos_run AS run WHERE is_ordered AND {AT_ONCE} > 1
    """,
    # One thread enqueues them all, so their ids are in the order of their commits.
    "ordered jobs took effect out of order": """
        SELECT key, job_id FROM (
            SELECT key, job_id, lag(job_id) OVER (PARTITION BY key ORDER BY at) AS previous
            FROM chaos_effect
            JOIN (SELECT DISTINCT job_id, key FROM chaos_run WHERE is_ordered) AS job USING (job_id)
        ) AS effects WHERE previous > job_id
    """,
    "a key ran faster than its rate": f"""
        SELECT key, job_id FROM chaos_run AS run WHERE {_exceeds("run.rate")}
    """,
    "more jobs ran at once than a further limit allows": f"""
        SELECT job_id FROM (
            SELECT job_id, change, sum(change) OVER (ORDER BY at) AS running FROM chaos_run,
                   LATERAL (VALUES (claimed_at, 1), (ended_at, -1)) AS event (at, change)
            WHERE {NEEDS_A_PLACE} AND at IS NOT NULL
        ) AS moment WHERE change = 1 AND running > 3
    """,
    "jobs ran faster than a further limit's rate": f"""
        SELECT job_id FROM chaos_run AS run WHERE {NEEDS_QUOTA} AND 44 < (
            SELECT count(*) FROM chaos_run WHERE {NEEDS_QUOTA} AND {KEPT_ITS_TOKEN}
            AND asked_at >= run.asked_at AND asked_at < run.asked_at + interval '2 s'
            AND claimed_at < run.asked_at + interval '2 s'
        )
    """,
    "a key ran faster than its override": f"""
        SELECT key, job_id FROM {CONTROLLED} WHERE {_exceeds("control.rate", UNTIL)}
    """,
    "a paused job was claimed": f"""
        SELECT scope, target, job_id FROM {CONTROLLED} WHERE scope <> 'override'
    """,
    "a job was claimed while its whole key snoozed": """
        SELECT key, run.job_id FROM chaos_run AS snooze JOIN chaos_run AS run USING (key)
        WHERE key LIKE 'snoozing:%'
          AND run.claimed_at > snooze.ended_at AND run.claimed_at < snooze.snoozed_until
    """,
    "a job outside the groups was lost": f"""
        SELECT enqueued, effects
        FROM (SELECT sum(enqueued) AS enqueued FROM chaos_deed WHERE group_id = {NO_GROUP}) AS d,
             (SELECT count(*) AS effects FROM chaos_effect WHERE group_id = {NO_GROUP}) AS e
        WHERE enqueued <> effects
    """,
}

_JOBS = "count(DISTINCT job_id) FROM chaos_run"

FIGURES = {
    "jobs with a key": f"{_JOBS} WHERE key IS NOT NULL",
    "jobs with a key and no group": f"{_JOBS} WHERE key IS NOT NULL AND group_id IS NULL",
    "jobs with a key's concurrency": f"{_JOBS} WHERE concurrency IS NOT NULL",
    "jobs with a key's rate": f"{_JOBS} WHERE rate IS NOT NULL",
    "jobs with a further concurrency": f"{_JOBS} WHERE {NEEDS_A_PLACE}",
    "jobs with a further rate": f"{_JOBS} WHERE {NEEDS_QUOTA}",
    "ordered jobs": f"{_JOBS} WHERE is_ordered",
    "ordered jobs under max_concurrency": f"""{_JOBS} JOIN tally ON tally.id = group_id
        WHERE is_ordered AND max_concurrency IS NOT NULL
    """,
    "ordered jobs that failed": f"{_JOBS} WHERE is_ordered AND has_failed",
    "snoozes of a whole key": "count(snoozed_until) FROM chaos_run WHERE key LIKE 'snoozing:%'",
    "pauses of a queue": "count(since) FROM chaos_control WHERE scope = 'queue'",
    "pauses of a key": "count(since) FROM chaos_control WHERE scope = 'key'",
    "pauses of a class": "count(since) FROM chaos_control WHERE scope = 'job'",
    "claims under an override": f"count(*) FROM {CONTROLLED} WHERE scope = 'override'",
}
