"""Waiting jobs that are to go, and that the database refuses to delete.

Such a job fails, as one does whose outcome cannot be written. So it is seen, and strands no group.
"""

from django import db

from django_jobgroups.store import database
from django_jobgroups.store.database import NOW
from django_jobgroups.store.groups.ledger import entries_for
from django_jobgroups.store.local_settings import bounded

FAIL = f"""
    WITH failed AS (
        UPDATE jobgroups_job
        SET state = 'failed', failed_at = {NOW}, expires_at = NULL, unique_key = NULL,
            error_type = 'django.db.utils.DatabaseError', last_error = %(message)s
        WHERE id = %(id)s AND state NOT IN ('running', 'failed') RETURNING group_id, root_id
    )
    {entries_for("failed", failed="count(*)")}
"""


def fail(why: str, job_id: int, error: db.Error) -> None:
    message = f"The job {why}, and its row could not be deleted: {str(error)[:2000]}"
    with database.after_the_fact(f"Could not fail job {job_id} either"):
        database.execute(FAIL, bounded(), id=job_id, message=message)
