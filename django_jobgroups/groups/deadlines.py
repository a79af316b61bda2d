"""Cancelling the groups whose ``cancel_after`` has run out.

Claims do not wait for this. They read the deadlines of a job's groups themselves.
"""

from collections.abc import Collection

from django_jobgroups.db import database
from django_jobgroups.db.refusals import updating
from django_jobgroups.db.sql import NOW, array
from django_jobgroups.db.sweeps import IN_CHUNK, Sweep

_AS_CANCELLED = """
    state = 'cancelling', cancel_reason = 'It had not ended when its cancel_after ran out.'
"""

CANCEL_THESE = updating("jobgroups_group", "id = ANY (%(ids)s::bigint[])", _AS_CANCELLED)

CANCEL_OVERDUE = Sweep(
    purpose="cancel overdue group",
    table="jobgroups_group",
    condition=f"state = 'active' AND cancel_at <= {NOW}",
    order="cancel_at",
    size=500,
    changes=f"""
        changed AS (UPDATE jobgroups_group SET {_AS_CANCELLED} WHERE {IN_CHUNK} RETURNING id),
        listed AS (INSERT INTO jobgroups_ledger (group_id) SELECT id FROM changed)
    """,
)


def cancel(locked_ids: Collection[int]) -> None:
    database.execute(CANCEL_THESE, ids=array(locked_ids))
