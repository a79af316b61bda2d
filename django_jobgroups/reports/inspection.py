"""Bounded looks at one group's members and stages, for those who watch it."""

from collections.abc import Collection
from datetime import datetime
from itertools import starmap
from typing import Literal, NamedTuple

from django_jobgroups.db import database
from django_jobgroups.db.local_settings import INDEXES_ONLY
from django_jobgroups.db.sql import NOW, array, loadable
from django_jobgroups.groups import members
from django_jobgroups.groups.conditions import ancestors_of, is_below, with_descendants
from django_jobgroups.groups.ledger import totals_of
from django_jobgroups.groups.nesting import FAILING_CHILD
from django_jobgroups.job.eligibility import WAITING_STATES, is_paused
from django_jobgroups.limits.reports import queue_rates
from django_jobgroups.reports.queue_counts import HAS_NO_KEY, READY_QUEUES

MEMBERS_LOOKED_AT = 1000
FAILURES_LOOKED_AT = 20_000

GATES = "id, queue, name, limit_key, further_limits"


def _first(columns: str, state: str) -> str:
    among = members.in_state(state, "%(id)s", members.FIRST_TO_RUN)
    return f"(SELECT {columns} {among} LIMIT %(limit)s)"


# The ready index has the priority before the group, so each priority takes a probe.
UNSERVED_QUEUES = f"""
    WITH RECURSIVE {READY_QUEUES},
    used (queue) AS (
        SELECT queue FROM ready_queue WHERE queue > '' AND (
            SELECT true FROM generate_series(-100, 100) AS level, LATERAL (
                SELECT FROM jobgroups_job
                WHERE {HAS_NO_KEY} AND quarantined = ready_queue.quarantined
                  AND queue = ready_queue.queue AND priority = level
                  AND coalesce(root_id, group_id, 0) BETWEEN %(id)s AND %(id)s
                ORDER BY coalesce(root_id, group_id, 0) LIMIT 1
            ) AS member LIMIT 1
        )
        UNION {_first("queue", "ready")}
        UNION {_first("queue", "running")}
        UNION {_first("queue", "scheduled")}
        UNION {_first("queue", "held")}
    )
    SELECT queue FROM used WHERE NOT EXISTS (
        SELECT FROM jobgroups_worker
        WHERE expires_at >= {NOW} AND (queues = '[]' OR queues ? used.queue)
    )
    ORDER BY queue
"""

ACTIVITY = f"""
    SELECT (SELECT count(*) FROM jobgroups_job WHERE state = 'running' AND group_id = %(id)s),
           EXISTS {_first("id", "ready")} OR EXISTS {_first("id", "held")},
           {" OR ".join(f"EXISTS {_first('id', state)}" for state in ("running", *WAITING_STATES))},
           (SELECT CASE WHEN count(*) < %(limit)s THEN {loadable("min(run_after)")} END
            FROM {_first("run_after", "scheduled")} AS member)
"""

LIMITED_MEMBERS = f"""
    SELECT min(id) FROM ({_first(GATES, "ready")} UNION ALL {_first(GATES, "held")}) AS member
    WHERE limit_key IS NOT NULL OR queue = ANY (%(rated)s::text[]) OR {is_paused("member")}
    GROUP BY queue, name, limit_key, further_limits ORDER BY 1 LIMIT %(kinds)s
"""

_KIND = """
    error_type, count(*), max(id), (array_agg(DISTINCT group_id))[:3], count(DISTINCT group_id)
"""

FAILURE_KINDS = f"""
    SELECT {_KIND} FROM (
        SELECT g.id AS group_id, member.* FROM ({with_descendants("%(id)s")}) AS g, LATERAL (
            SELECT id, error_type {members.in_state("failed", "g.id", members.FIRST_TO_RUN)}
            LIMIT %(limit)s
        ) AS member LIMIT %(limit)s
    ) AS member
    GROUP BY error_type ORDER BY count(*) DESC, error_type
"""

RETRY_KINDS = f"""
    SELECT {_KIND} FROM {_first("id, error_type, group_id", "scheduled")} AS member
    WHERE error_type <> '' GROUP BY error_type ORDER BY count(*) DESC, error_type
"""

# A failure holds a group if each group between the two passes it on.
HOLDING_FAILURES = f"""
    WITH RECURSIVE g (id) AS (
        SELECT %(id)s::bigint
        UNION ALL SELECT child.id FROM g, LATERAL (SELECT id {FAILING_CHILD} OFFSET 0) AS child
    )
    SELECT count(*) FROM g, LATERAL (SELECT {members.in_state("failed", "g.id")} OFFSET 0) AS job
"""

# One statement, so that a member which ends meanwhile is not taken for a waiting one.
# IS TRUE makes a hashed filter. As a join, stale statistics could ruin the plan.
BACKLOG = f"""
    WITH active AS (
        SELECT id, path FROM jobgroups_group
        WHERE id = ANY (%(ids)s::bigint[]) AND state = 'active'
    ),
    top AS (SELECT * FROM active WHERE NOT {ancestors_of("active")} && %(counted)s::bigint[]),
    running AS (
        SELECT id FROM jobgroups_job AS job
        WHERE state = 'running' AND (group_id IN (SELECT id FROM top) OR (root_id IS NOT NULL AND (
            SELECT {ancestors_of("own")} && ARRAY (SELECT id FROM top)
            FROM jobgroups_group AS own WHERE own.id = job.group_id
        ))) IS TRUE
    )
    SELECT ARRAY (SELECT id FROM active),
           greatest(0, sum(n[1] - n[2] - n[3] - n[4])::bigint - (SELECT count(*) FROM running)),
           (SELECT count(*) FROM running),
           coalesce(sum(n[1]), 0)::bigint, coalesce(sum(n[1] - n[3] - n[4]), 0)::bigint
    FROM (SELECT {totals_of("top")} FROM top OFFSET 0) AS totals (n)
"""

# The stages outside these groups that wait for one inside them.
AFTER_DESCENDANTS = f"""
    SELECT later.id FROM jobgroups_group AS top, LATERAL (
        SELECT later_id FROM jobgroups_group AS below, LATERAL (
            SELECT later_id FROM jobgroups_stage WHERE earlier_id = below.id OFFSET 0
        ) AS link
        WHERE {is_below("below", "top")} AND finished_at IS NULL OFFSET 0
    ) AS link, LATERAL (SELECT id, path FROM jobgroups_group WHERE id = later_id OFFSET 0) AS later
    WHERE top.id = ANY (%(ids)s::bigint[]) AND NOT {is_below("later", "top")}
"""

EARLIER = "SELECT earlier_id FROM jobgroups_stage WHERE later_id = linked.id"
LATER = "SELECT later_id FROM jobgroups_stage WHERE earlier_id = linked.id"
NEIGHBOURS = {"earlier": EARLIER, "later": LATER, "both": f"{EARLIER} UNION ALL {LATER}"}

# The nearest come first, and the walk stops at the limit. OFFSET keeps each step an index probe.
LINKED = """
    WITH RECURSIVE linked (id) AS (
        SELECT unnest(%(ids)s::bigint[])
        UNION
        SELECT neighbour.* FROM linked, LATERAL ({neighbours} OFFSET 0) AS neighbour
    )
    SELECT id FROM linked LIMIT %(limit)s
"""


class Activity(NamedTuple):
    running: int
    has_due_members: bool
    has_members: bool  # That wait or run.
    # None if no member is scheduled, or too many to look at.
    next_run: datetime | None


class Backlog(NamedTuple):
    group_ids: list[int]
    waiting: int
    running: int
    # These two grow only when a job is added or retried.
    ever_added: int
    pending_or_succeeded: int


class FailureKind(NamedTuple):
    error_type: str
    jobs: int
    example_id: int
    group_ids: list[int]  # A few.
    groups: int


def unserved_queues(group_id: int) -> list[str]:
    """The queues of the group's pending members that no live worker serves."""
    rows = database.execute(UNSERVED_QUEUES, INDEXES_ONLY, id=group_id, limit=MEMBERS_LOOKED_AT)
    return [queue for (queue,) in rows]


def activity(group_id: int) -> Activity:
    return Activity(
        *database.execute(ACTIVITY, INDEXES_ONLY, id=group_id, limit=MEMBERS_LOOKED_AT)[0]
    )


def limited_members(group_id: int, kinds: int) -> list[int]:
    """The ids of a few waiting members that are limited or paused, no two alike."""
    values = {"limit": MEMBERS_LOOKED_AT, "kinds": kinds, "rated": list(queue_rates())}
    rows = database.execute(LIMITED_MEMBERS, INDEXES_ONLY, id=group_id, **values)
    return [job_id for (job_id,) in rows]


def backlog(group_ids: Collection[int], but_for: Collection[int] = ()) -> Backlog:
    """The active ones among the groups, and the jobs inside them that wait or run."""
    ids, counted = array(group_ids), array([*group_ids, *but_for])
    [row] = database.execute(BACKLOG, INDEXES_ONLY, ids=ids, counted=counted)
    return Backlog(*row)


def stages_after_descendants(group_ids: Collection[int]) -> set[int]:
    rows = database.execute(AFTER_DESCENDANTS, INDEXES_ONLY, ids=array(group_ids))
    return {pk for (pk,) in rows}


def failure_kinds(group_id: int) -> list[FailureKind]:
    rows = database.execute(FAILURE_KINDS, INDEXES_ONLY, id=group_id, limit=FAILURES_LOOKED_AT)
    return list(starmap(FailureKind, rows))


def holding_failures(group_id: int) -> int:
    return int(database.execute(HOLDING_FAILURES, INDEXES_ONLY, id=group_id)[0][0])


def retry_kinds(group_id: int) -> list[FailureKind]:
    """The kinds of error that await a retry, among the group's first scheduled members."""
    rows = database.execute(RETRY_KINDS, INDEXES_ONLY, id=group_id, limit=MEMBERS_LOOKED_AT)
    return list(starmap(FailureKind, rows))


def linked_groups(
    group_ids: Collection[int],
    direction: Literal["earlier", "later", "both"],
    limit: int | None = None,
) -> list[int]:
    """The groups themselves, and the stages that are linked to them at any distance."""
    sql = LINKED.format(neighbours=NEIGHBOURS[direction])
    return [pk for (pk,) in database.execute(sql, INDEXES_ONLY, ids=array(group_ids), limit=limit)]
