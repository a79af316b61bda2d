"""Retrying failed jobs. Those of a group that takes no more jobs move to a successor."""

from collections.abc import Collection
from typing import NamedTuple

from django_jobgroups.claiming.wakeups import Topic, wake
from django_jobgroups.db import database
from django_jobgroups.db.sql import NOW, Query, array, as_json
from django_jobgroups.groups.conditions import ancestors_of, root_above
from django_jobgroups.groups.nesting import THESE
from django_jobgroups.job.eligibility import RETRIED_STATE
from django_jobgroups.job.receipts import HAS_COMMITTED
from django_jobgroups.job.rows import Interruption

FAILED = "id = ANY (ARRAY (%(selection)s)) AND state = 'failed'"

GROUPS_OF_JOBS = f"SELECT DISTINCT group_id FROM jobgroups_job WHERE {FAILED}"

# The lock keeps each from ending until this transaction does.
PIN_WITH_ANCESTORS = f"""
    SELECT id, state = 'active', {ancestors_of("g")} FROM jobgroups_group AS g
    WHERE id = ANY (ARRAY (
        SELECT unnest(id || {ancestors_of("own")}) FROM jobgroups_group AS own WHERE {THESE}
    ))
    FOR KEY SHARE
"""

CREATE_SUCCESSORS = """
    INSERT INTO jobgroups_group (
        predecessor_id, parent_id, path, name, key, failure_policy, max_concurrency, metadata,
        state, blocked, waiting, queueing_complete, cancel_reason
    )
    SELECT id, new.parent_id,
           coalesce((SELECT path || id || '/' FROM jobgroups_group WHERE id = new.parent_id), ''),
           name, key, failure_policy, max_concurrency, metadata, 'active', false, false, true, ''
    FROM jobgroups_group,
         LATERAL (SELECT (%(parents)s::jsonb ->> id::text)::bigint) AS new (parent_id)
    WHERE id = ANY (%(ids)s::bigint[])
    RETURNING predecessor_id, id
"""

# Jobs that move to a new group count as cancelled in the one they leave.
RETRY = f"""
    WITH old AS MATERIALIZED (
        SELECT id, group_id, root_id, (%(targets)s::jsonb ->> group_id::text)::bigint AS target_id
        FROM jobgroups_job
        WHERE {FAILED} AND (group_id IS NULL OR %(targets)s::jsonb ? group_id::text) FOR UPDATE
    ),
    retried AS (
        UPDATE jobgroups_job AS job
        SET state = {RETRIED_STATE}, run_after = {NOW}, failed_at = NULL, unknown_since = NULL,
            attempts = 0, crashes = 0, free_retries = 0, quarantined = false,
            interruption = CASE WHEN {HAS_COMMITTED} THEN '{Interruption.COMMITTED}' ELSE '' END,
            (group_id, root_id) = (
                SELECT id, coalesce({root_above("g")}, CASE WHEN job.outlasts_cancel THEN id END)
                FROM jobgroups_group AS g
                WHERE id = (%(targets)s::jsonb ->> job.group_id::text)::bigint
            )
        WHERE id = ANY (ARRAY (SELECT id FROM old))
        RETURNING group_id, root_id
    ),
    counted AS (
        INSERT INTO jobgroups_ledger (group_id, root_id, added, failed, cancelled)
        SELECT group_id, root_id, 0, -count(*), count(*) FILTER (WHERE target_id <> group_id)
        FROM old WHERE group_id IS NOT NULL GROUP BY 1, 2
        UNION ALL
        SELECT group_id, root_id, count(*), 0, 0 FROM retried
        WHERE NOT %(targets)s::jsonb ? group_id::text GROUP BY 1, 2
    )
    SELECT DISTINCT group_id FROM retried WHERE group_id IS NOT NULL
"""


class Retried(NamedTuple):
    group_ids: set[int]  # All that have lost or gained jobs.
    successors: dict[int, int]  # By the ids of the groups that they follow.


def retry(selection: Query, top_id: int | None = None) -> Retried:
    """Give the failed jobs in a query for ids all their attempts again, within a transaction.

    If they are inside a group ``top_id`` that takes no more jobs, they all move to its successor.
    """
    group_ids = {pk for (pk,) in database.execute(GROUPS_OF_JOBS, selection=selection) if pk}
    open_parts = _open_parts_of_paths(group_ids)
    closed = {pk for pk, part in open_parts.items() if part[-1:] != [pk]}
    heirs = {pk: top_id if top_id in closed else pk for pk in group_ids & closed}
    successors = _create_successors({pk: open_parts[pk] for pk in heirs.values() if pk})
    targets = {pk: successors.get(heirs.get(pk) or 0, pk) for pk in group_ids & open_parts.keys()}

    rows = database.execute(RETRY, selection=selection, targets=as_json(targets))
    filled = {group_id for (group_id,) in rows}
    if unused := set(successors.values()) - filled:  # Somebody else has retried the jobs.
        database.execute(f"DELETE FROM jobgroups_group WHERE {THESE}", ids=array(unused))
    wake(Topic.CLAIM)
    wake(Topic.MAINTENANCE)
    return Retried(filled | targets.keys(), {k: v for k, v in successors.items() if v in filled})


def _open_parts_of_paths(group_ids: Collection[int]) -> dict[int, list[int]]:
    """For each group and ancestor, the ids from its root down, as far as those take jobs."""
    parts: dict[int, list[int]] = {}
    rows = database.execute(PIN_WITH_ANCESTORS, ids=array(group_ids)) if group_ids else []
    for group_id, is_active, ancestors in sorted(rows):  # A parent is older than its children.
        above = parts.get(ancestors[-1], []) if ancestors else []
        parts[group_id] = [*above, group_id] if is_active and above == ancestors else above
    return parts


def _create_successors(open_parts: dict[int, list[int]]) -> dict[int, int]:
    """Each becomes a child of the nearest ancestor that takes jobs, if there is one."""
    if not open_parts:
        return {}
    parents = as_json({pk: part[-1] for pk, part in open_parts.items() if part})
    return dict(database.execute(CREATE_SUCCESSORS, ids=array(open_parts), parents=parents))
