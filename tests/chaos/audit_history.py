"""The history and the metrics, against the run's own record."""

from django_jobgroups.history.metrics import ALL_TIME


def _mismatches(recorded: str, happened: str) -> str:
    return f"""
        SELECT job_id, recorded, happened FROM (
            SELECT job_id, count(*) AS recorded FROM jobgroups_attempt WHERE {recorded} GROUP BY 1
        ) AS history FULL JOIN (
            SELECT job_id, count(*) AS happened FROM chaos_run WHERE {happened} GROUP BY 1
        ) AS runs USING (job_id)
        WHERE recorded IS DISTINCT FROM happened
    """


CRASH = "outcome = 'interrupted' AND error_type ~ 'WorkerCrashed$'"
TIMEOUT = "error_type ~ 'JobTimeout$'"

VIOLATIONS = {
    "an effect is not one success in the history": """
        SELECT job_id FROM chaos_effect WHERE 1 <> (
            SELECT count(*) FROM jobgroups_attempt
            WHERE job_id = chaos_effect.job_id AND outcome = 'succeeded'
        )
    """,
    "a result is not one success in the history": """
        SELECT id FROM jobgroups_result EXCEPT SELECT job_id FROM jobgroups_attempt
        WHERE outcome = 'succeeded' GROUP BY job_id HAVING count(*) = 1
    """,
    "an error is not once in the history": _mismatches(
        "outcome IN ('errored', 'failed')", "used_attempt OR has_failed"
    ),
    "a crash is not once in the history": _mismatches(CRASH, "has_crashed"),
    "a timeout is not once in the history": f"""
        SELECT job_id FROM chaos_note WHERE kind = 'timeout' AND 1 <> (
            SELECT count(*) FROM jobgroups_attempt WHERE job_id = chaos_note.job_id AND {TIMEOUT}
        )
    """,
    "an attempt's times are out of order": """
        SELECT id FROM jobgroups_attempt WHERE due_at > started_at OR started_at > finished_at
    """,
    "the metrics differ from the history": f"""
        SELECT * FROM (
            SELECT outcome, count(*) AS recorded FROM jobgroups_attempt GROUP BY outcome
        ) AS history
        WHERE recorded <> (
            SELECT coalesce(sum((figures -> outcome)::float), 0) FROM jobgroups_metric
            WHERE span = {ALL_TIME}
        ) + (SELECT coalesce(sum(attempts), 0) FROM jobgroups_tally WHERE outcome = history.outcome)
    """,
}

FIGURES = {
    "attempts in the history": "count(*) FROM jobgroups_attempt",
    "crashes in the history": f"count(*) FROM jobgroups_attempt WHERE {CRASH}",
    "timeouts in the history": f"count(*) FROM jobgroups_attempt WHERE {TIMEOUT}",
}
