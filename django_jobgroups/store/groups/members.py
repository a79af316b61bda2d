"""Bringing a group's waiting members into line with the group's row, a chunk at a time."""

from django_jobgroups.store import database
from django_jobgroups.store.groups.ledger import entries_for
from django_jobgroups.store.types import WAITING_STATES

# Only the index of members has this order, so the planner cannot choose another.
FIRST_TO_RUN = "priority DESC, id + 0"
LAST_TO_RUN = "priority, id + 0 DESC"


def in_state(state: str, group_id: str, order: str = LAST_TO_RUN) -> str:
    """The end of a query for members. Dead index entries gather among the first to run."""
    return f"FROM jobgroups_job WHERE state = '{state}' AND group_id = {group_id} ORDER BY {order}"


def _chunk(state: str, order: str) -> str:
    members = in_state(state, "%(group_id)s", order)
    return f"ctid = ANY (ARRAY (SELECT ctid {members} LIMIT %(size)s FOR UPDATE SKIP LOCKED))"


HOLD = f"""
    WITH moved AS (
        UPDATE jobgroups_job SET state = 'held' WHERE {_chunk("ready", LAST_TO_RUN)} RETURNING 1
    )
    SELECT count(*) FROM moved
"""

RELEASE = f"""
    WITH moved AS (
        UPDATE jobgroups_job SET state = 'ready' WHERE {_chunk("held", FIRST_TO_RUN)} RETURNING 1
    )
    SELECT count(*) FROM moved
"""

DISCARD = {
    state: f"""
        WITH moved AS (
            DELETE FROM jobgroups_job WHERE {_chunk(state, LAST_TO_RUN)} RETURNING group_id
        ),
        counted AS ({entries_for("moved", cancelled="count(*)", settled="true")})
        SELECT count(*) FROM moved
    """
    for state in WAITING_STATES
}


def hold(group_id: int, size: int) -> int:
    return _move(HOLD, group_id, size)


def release(group_id: int, size: int) -> int:
    return _move(RELEASE, group_id, size)


def discard(group_id: int, size: int) -> int:
    discarded = 0
    for sql in DISCARD.values():
        if discarded < size:
            discarded += _move(sql, group_id, size - discarded)
    return discarded


def _move(sql: str, group_id: int, size: int) -> int:
    [(count,)] = database.execute(sql, group_id=group_id, size=size)
    return int(count)
