"""Creating a group, with its callbacks and its links to earlier stages, in one statement."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

import msgspec

from django_jobgroups.store import database
from django_jobgroups.store.binding import array
from django_jobgroups.store.groups import admission
from django_jobgroups.store.groups.nesting import BLOCKS_CHILDREN
from django_jobgroups.store.groups.paths import MAX_DEPTH, ancestors_of
from django_jobgroups.store.types import Claim, Draft, Placement

CALLBACK_COLUMNS = ", ".join(["event", "run_at", "delay", *Draft.__struct_fields__])

AS_ROOT = "SELECT NULL::bigint, '', false, 'hold'"
AS_CHILD = f"SELECT id, path || id || '/', {BLOCKS_CHILDREN}, failure_policy"

CREATE = f"""
    WITH place (parent_id, path, blocked_above, usual_policy) AS ({{place}}),
    created AS (
        INSERT INTO jobgroups_group (
            parent_id, path, blocked_above, failure_policy, name, key, max_concurrency, blocked,
            waiting, queueing_complete, state, cancel_reason
        )
        SELECT parent_id, path, blocked_above, coalesce(%(failure_policy)s, usual_policy),
               %(name)s, %(key)s, %(max_concurrency)s::integer, %(blocked)s,
               %(waiting)s, %(queueing_complete)s, 'active', ''
        FROM place WHERE cardinality({ancestors_of("place")}) <= {MAX_DEPTH}
        RETURNING *
    ),
    listed AS (INSERT INTO jobgroups_ledger (group_id) SELECT id FROM created) {{more}}
    SELECT created.* FROM place LEFT JOIN created ON true
"""

WITH_CALLBACKS = f"""
    , callbacks AS (
        INSERT INTO jobgroups_callback (group_id, {CALLBACK_COLUMNS})
        SELECT (SELECT id FROM created), {CALLBACK_COLUMNS}
        FROM json_populate_recordset(NULL::jobgroups_callback, %(callbacks)s)
        WHERE EXISTS (SELECT FROM created)
    )
"""

WITH_STAGES = """
    , stages AS (
        INSERT INTO jobgroups_stage (earlier_id, later_id)
        SELECT unnest(%(earlier_ids)s::bigint[]), id FROM created
    )
"""


def create(
    columns: Mapping[str, Any],
    parent_id: int | None,
    caller: Claim | None,
    callbacks: Mapping[str, tuple[Draft, Placement]],
    earlier_ids: Collection[int],
) -> dict[str, Any]:
    """Return the new row. ``callbacks`` are by the state that they follow."""
    parent, values = admission.for_caller(parent_id, caller) if parent_id else ("", {})
    records = [
        {**msgspec.structs.asdict(draft), "event": event, "run_at": at.run_at, "delay": at.delay}
        for event, (draft, at) in callbacks.items()
    ]
    rows = database.execute_named(
        _statement(parent, bool(callbacks), bool(earlier_ids)),
        **columns,
        **values,
        callbacks=msgspec.json.encode(records).decode(),
        earlier_ids=array(earlier_ids),
    )
    if parent_id and not rows:
        raise admission.refusal(parent_id, "children")
    if rows[0]["id"] is None:
        raise ValueError(
            f"The parent, group {parent_id}, is too deep: groups nest {MAX_DEPTH} deep at most."
        )
    admission.note_addition(parent_id)
    return rows[0]


@cache
def _statement(parent: str, has_callbacks: bool, has_stages: bool) -> str:
    more = WITH_CALLBACKS * has_callbacks + WITH_STAGES * has_stages
    return CREATE.format(place=f"{AS_CHILD} {parent}" if parent else AS_ROOT, more=more)
