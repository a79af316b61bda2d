"""The links between stages. A group's end marks its own, so a later stage reads no others."""

from collections.abc import Collection
from enum import StrEnum
from typing import NamedTuple

from django_jobgroups.db import database
from django_jobgroups.db.prepared import Prepared
from django_jobgroups.db.refusals import count_of, updating
from django_jobgroups.db.sql import array
from django_jobgroups.groups.conditions import GroupState, ancestors_of, is_below


class LinkState(StrEnum):
    """What a later stage knows of an earlier one."""

    UNCHECKED = "unchecked"
    AWAITED = "awaited"
    PASSED = "passed"


_LINKS = "SELECT id, earlier_id FROM jobgroups_stage WHERE later_id = %(id)s AND state = '{}'"

# An earlier stage that is ending right now yields no state. It may have missed this stage, so this
# one must look again. Any other cannot end before this transaction does, and will then find it.
# One awaited link is read too, in case an end could not mark it.
CHECK = Prepared(f"""
    WITH seen AS MATERIALIZED (
        SELECT link.id, earlier_id, earlier.state, earlier.name FROM (
            ({_LINKS.format(LinkState.UNCHECKED)} ORDER BY earlier_id)
            UNION ALL ({_LINKS.format(LinkState.AWAITED)} ORDER BY earlier_id DESC LIMIT 1)
        ) AS link LEFT JOIN LATERAL (
            SELECT state, name FROM jobgroups_group WHERE id = earlier_id FOR KEY SHARE SKIP LOCKED
        ) AS earlier ON true
    ),
    passed AS (
        UPDATE jobgroups_stage SET state = '{LinkState.PASSED}'
        WHERE id = ANY (ARRAY (SELECT id FROM seen WHERE state = 'completed')) RETURNING 1
    ),
    awaited AS (
        UPDATE jobgroups_stage SET state = '{LinkState.AWAITED}'
        WHERE id = ANY (ARRAY (SELECT id FROM seen WHERE state IN ('active', 'cancelling')))
          AND (state = '{LinkState.UNCHECKED}') IS TRUE
    )
    SELECT earlier_id, state, name FROM seen
    WHERE {count_of("passed", "(SELECT count(*) FROM seen WHERE state = 'completed')")} >= 0
""")

OPEN = updating("jobgroups_group", "id = %(id)s", "waiting = false")
CANCEL = updating(
    "jobgroups_group", "id = %(id)s", "state = 'cancelling', cancel_reason = %(reason)s"
)

# Part of the statement that ends these groups.
MARK_ENDED = f"""
    UPDATE jobgroups_stage SET state = '{LinkState.UNCHECKED}' WHERE id = ANY (ARRAY (
        SELECT id FROM jobgroups_stage WHERE earlier_id = ANY (%(ids)s::bigint[])
        FOR NO KEY UPDATE SKIP LOCKED
    ))
"""

# What cannot end before the parent does: its ancestors, their later stages, all that is inside
# those, and so on. Links between trees are made one at a time, so that two cannot close a circle.
# The lock is a write, so that at repeatable read it fails for whoever cannot see the last link.
LOCK_LINKS = "INSERT INTO jobgroups_stage_lock VALUES (1) ON CONFLICT (id) DO UPDATE SET id = 1"
AWAITING_THE_PARENT = f"""
    WITH RECURSIVE awaiting (id, cannot_start) AS (
        SELECT %(parent_id)s::bigint, false
        UNION
        SELECT next.* FROM awaiting, LATERAL (
            SELECT parent_id, false FROM jobgroups_group WHERE id = awaiting.id AND path <> ''
            UNION ALL
            SELECT later_id, true FROM jobgroups_stage WHERE earlier_id = awaiting.id
            UNION ALL
            SELECT below.id, false FROM jobgroups_group AS top, jobgroups_group AS below
            WHERE cannot_start AND top.id = awaiting.id AND {is_below("below", "top")}
            OFFSET 0
        ) AS next
    )
    SELECT id FROM awaiting WHERE id = ANY (%(ids)s::bigint[]) LIMIT 1
"""

EARLIER = f"""
    SELECT id, state, coalesce(%(parent_id)s::bigint = ANY ({ancestors_of("g")}), false)
    FROM jobgroups_group AS g WHERE id = ANY (%(ids)s::bigint[])
"""


class Earlier(NamedTuple):
    state: str
    is_below_parent: bool


def follow_earlier(group_id: int) -> bool:
    """Open a waiting stage or cancel it, if it is time to. False if it has to look again soon."""
    while stages := database.execute(CHECK, id=group_id):
        states = {state for _, state, _ in stages}
        if GroupState.CANCELLED in states:
            earlier_id, _, name = min(s for s in stages if s[1] == GroupState.CANCELLED)
            label = f"{earlier_id} ({name})" if name else earlier_id
            database.execute(CANCEL, id=group_id, reason=f"Earlier stage {label} was cancelled.")
        if states != {GroupState.COMPLETED}:
            return None not in states
    database.execute(OPEN, id=group_id)
    return True


def read_earlier(group_ids: Collection[int], parent_id: int | None) -> dict[int, Earlier]:
    rows = database.execute(EARLIER, ids=array(group_ids), parent_id=parent_id)
    return {group_id: Earlier(*rest) for group_id, *rest in rows}


def first_awaiting(group_ids: Collection[int], parent_id: int) -> int | None:
    """One of these groups that cannot end before the parent has."""
    _, rows = database.execute_all(
        [LOCK_LINKS, AWAITING_THE_PARENT], ids=array(group_ids), parent_id=parent_id
    )
    return rows[0][0] if rows else None
