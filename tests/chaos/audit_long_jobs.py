"""The promises of checkpoints, expiry and the cancelling of single jobs."""

from tests.chaos.audit_trees import PAUSES
from tests.chaos.jobs.long import SNOOZES_AT, STEPS, STUMBLES_AT

# A claim has no expiry once the job has started, or a worker has crashed with it.
STARTS_AFTER_EXPIRY = """
    SELECT chaos_note.*, expires_at AS since FROM chaos_note JOIN chaos_run USING (job_id)
    WHERE kind = 'start' AND at > expires_at
      AND at BETWEEN claimed_at AND coalesce(ended_at, 'infinity')
"""

CANCELS = "(SELECT job_id, at AS since FROM chaos_exit WHERE cause = 'cancelled') AS cancel"

# Each time that a cancel, and not a worker's stop, may have been what a job was told of.
STOPS = f"""(
    SELECT job_id, text AS place, job_id NOT IN (SELECT job_id FROM {CANCELS}) AS is_by_group
    FROM chaos_note AS stop WHERE kind = 'stopped' AND (
        EXISTS (SELECT FROM {CANCELS} WHERE job_id = stop.job_id AND since < stop.at) OR EXISTS (
            SELECT FROM chaos_run JOIN {PAUSES} USING (group_id)
            WHERE job_id = stop.job_id AND cause = 'interrupt' AND since < stop.at
              AND stop.at BETWEEN claimed_at AND ended_at
        )
    )
) AS stop"""

VIOLATIONS = {
    "a step was repeated or left out": """
        SELECT job_id FROM chaos_step GROUP BY job_id
        HAVING array_agg(number ORDER BY id) <> ARRAY (SELECT generate_series(0, max(number)))
    """,
    "a job succeeded without all its steps": f"""
        SELECT id FROM jobgroups_result AS result
        WHERE name ~ 'Resume$'
          AND (SELECT count(*) FROM chaos_step WHERE job_id = result.id) <> {STEPS}
    """,
    "a step was taken after its group had ended": """
        SELECT job_id FROM chaos_step JOIN tally ON tally.id = group_id WHERE at > finished_at
    """,
    "a cancelled atomic job wrote something": f"""
        SELECT job_id FROM chaos_effect WHERE job_id IN (
            SELECT job_id FROM {CANCELS} UNION SELECT job_id FROM {STOPS}
        )
    """,
    "a cancelled job was claimed, or failed": f"""
        SELECT job_id FROM chaos_run JOIN {CANCELS} USING (job_id)
        WHERE asked_at > since OR (has_failed AND ended_at > since)
    """,
    "an expired job was claimed": "SELECT job_id FROM chaos_run WHERE asked_at >= expires_at",
    "a job expired after it had started": """
        SELECT job_id FROM chaos_exit JOIN chaos_note USING (job_id)
        WHERE cause = 'expired' AND kind = 'start'
    """,
}

_RESUMED = "count(DISTINCT job_id) FROM chaos_step WHERE resumed_from"

FIGURES = {
    "jobs that resumed": f"{_RESUMED} > 0",
    "jobs that resumed after a fault": f"{_RESUMED} NOT IN (0, {STUMBLES_AT}, {SNOOZES_AT})",
    "cancels of one job": f"count(*) FROM {CANCELS}",
    "cancels of a running job": f"""count(*) FROM chaos_run JOIN {CANCELS} USING (job_id)
        WHERE since BETWEEN claimed_at AND ended_at
    """,
    "jobs stopped by their own cancel": f"count(*) FROM {STOPS} WHERE NOT is_by_group",
    "jobs stopped by a group's cancel": f"count(*) FROM {STOPS} WHERE is_by_group",
    "atomic jobs stopped after their write": f"count(*) FROM {STOPS} WHERE place = 'query'",
    "jobs that expired": "count(*) FROM chaos_exit WHERE cause = 'expired'",
    "jobs claimed before their expiry": """
        count(DISTINCT job_id) FROM chaos_run WHERE expires_at IS NOT NULL
    """,
}
