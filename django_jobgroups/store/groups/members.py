"""Bringing a group's waiting members into line with the group's row, a chunk at a time."""

from django_jobgroups.store import database
from django_jobgroups.store.eligibility import oldest_of_key
from django_jobgroups.store.groups.ledger import entries_for
from django_jobgroups.store.types import WAITING_STATES

# Only the index of members has this order, so the planner cannot choose another.
FIRST_TO_RUN = "priority DESC, id + 0"
LAST_TO_RUN = "priority, id + 0 DESC"

# How many held members that wait for their keys' order a release looks past.
LOOK_PAST = 5000
# How many of a key's oldest jobs are searched for an ordered one.
LOOK_FOR_ORDER = 100

# A member that is not ordered itself still waits, in its lane, behind one that is.
FOLLOWS_AN_ORDER = f"""(member.limit_key IS NOT NULL AND (member.limit_ordered IS TRUE OR (
    SELECT true FROM (
        SELECT limit_ordered FROM jobgroups_job
        WHERE limit_key BETWEEN member.limit_key AND member.limit_key AND id + 0 < member.id
        ORDER BY limit_key, id + 0 LIMIT {LOOK_FOR_ORDER}
    ) AS older WHERE limit_ordered LIMIT 1
) IS NOT NULL))"""


def in_state(state: str, group_id: str, order: str = LAST_TO_RUN) -> str:
    """The end of a query for members. Dead index entries gather among the first to run."""
    return f"FROM jobgroups_job WHERE state = '{state}' AND group_id = {group_id} ORDER BY {order}"


def _out_of_order(group_id: str) -> str:
    """The end of a query for released members that wait for an older job of their key."""
    return f"""
        FROM (SELECT id, limit_key, limit_ordered {in_state("ready", group_id)}) AS member
        WHERE {FOLLOWS_AN_ORDER} AND id <> {oldest_of_key("member.limit_key")}
    """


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

# Under max_concurrency, a member that waits for an older one of its key could take the very slot
# that the older one needs. So each ordered member stands for the oldest job of its key.
RELEASE_IN_ORDER = f"""
    WITH moved AS (
        UPDATE jobgroups_job SET state = 'ready' WHERE ctid = ANY (ARRAY (
            SELECT chosen.ctid FROM (
                SELECT id, limit_key, limit_ordered {in_state("held", "%(group_id)s", FIRST_TO_RUN)}
                LIMIT %(size)s + {LOOK_PAST}
            ) AS member, LATERAL (
                SELECT ctid FROM jobgroups_job WHERE id = (SELECT CASE
                    WHEN {FOLLOWS_AN_ORDER} THEN {oldest_of_key("member.limit_key")}
                    ELSE member.id END
                ) AND (state = 'held' AND group_id = %(group_id)s) IS TRUE FOR UPDATE SKIP LOCKED
            ) AS chosen LIMIT %(size)s
        ))
        RETURNING 1
    )
    SELECT count(*) FROM moved
"""

# An older job of its key may have been committed after a member's release.
TAKE_BACK = f"""
    WITH moved AS (
        UPDATE jobgroups_job SET state = 'held' WHERE ctid = ANY (ARRAY (
            SELECT ctid FROM jobgroups_job
            WHERE id = ANY (ARRAY (SELECT id {_out_of_order("%(group_id)s")} LIMIT %(size)s))
              AND (state = 'ready') IS TRUE FOR UPDATE SKIP LOCKED
        ))
        RETURNING 1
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


def release_in_order(group_id: int, size: int) -> int:
    return _move(RELEASE_IN_ORDER, group_id, size)


def take_back(group_id: int, size: int) -> int:
    return _move(TAKE_BACK, group_id, size)


def discard(group_id: int, size: int) -> int:
    discarded = 0
    for sql in DISCARD.values():
        if discarded < size:
            discarded += _move(sql, group_id, size - discarded)
    return discarded


def _move(sql: str, group_id: int, size: int) -> int:
    [(count,)] = database.execute(sql, group_id=group_id, size=size)
    return int(count)
