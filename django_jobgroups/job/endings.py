"""Noting how jobs have ended whose rows go without a success, for those who poll them."""

from django_jobgroups.db.sql import NOW
from django_jobgroups.db.sweeps import Sweep

# The random part of a task's result id ends its arguments. Other large arguments are left unread.
TASK_TOKEN = """
    CASE WHEN pg_column_size(arguments) < 2000 OR substr(arguments, 1, 8) = '{"args":'
         THEN substring(right(arguments, 32), '"token":"([0-9a-f]+)"}$') END
"""

# What a failed job's customer may be told, from its row.
MESSAGE = "CASE WHEN errors -> -1 ->> 'traceback' = last_error THEN errors -> -1 ->> 'message' END"

DROP_OLD = Sweep(
    purpose="delete the ending of job",
    table="jobgroups_ending",
    condition=f"ended_at <= {NOW} - %(age)s",
    order="ended_at",
    key="job_id",
)


def of_deleted(source: str, state: str, message: str = MESSAGE, job: str = "NULL") -> str:
    """A query of a WITH, for a source with whole rows. A job that had failed stays so."""
    return f"""
        noted AS (
            INSERT INTO jobgroups_ending (job_id, enqueued_at, state, task_token, message, job)
            SELECT id, enqueued_at, CASE WHEN state = 'failed' THEN state ELSE {state} END,
                   {TASK_TOKEN}, CASE WHEN state IN ('failed', 'running') THEN {message} END, {job}
            FROM {source} ON CONFLICT DO NOTHING
        )
    """
