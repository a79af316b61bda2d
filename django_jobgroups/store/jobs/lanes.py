"""Finding the lanes that have ready jobs.

The ready jobs of one queue, priority and group form a lane: a range of the partial index, in order
of id. A worker surveys the lanes now and then, and claims from where it left off in each. That way
it seldom walks over the dead index entries that finished jobs leave behind.
"""

from collections.abc import Sequence
from itertools import starmap

import msgspec

from django_jobgroups.store import database
from django_jobgroups.store.eligibility import IS_CLAIMABLE
from django_jobgroups.store.types import UNGROUPED, Lane

GROUP = f"coalesce(group_id, {UNGROUPED})"
PAST_ALL_GROUPS = 2**63 - 1

NAMED_QUEUES = "SELECT unnest(%(queues)s::text[])"

ALL_QUEUES = f"""
    (SELECT queue FROM jobgroups_job WHERE {IS_CLAIMABLE} ORDER BY queue LIMIT 1)
    UNION ALL
    SELECT (SELECT queue FROM jobgroups_job WHERE {IS_CLAIMABLE} AND queue > served.name
            ORDER BY queue LIMIT 1)
    FROM served WHERE served.name IS NOT NULL
"""

# Skips from the head of each lane to the head of the next, and after a page to the next priority.
SURVEY = f"""
    WITH RECURSIVE served (name) AS ({{queues}}),
    lane (queue, priority, group_id, next_id, job_name, groups_listed) AS (
        SELECT name COLLATE "C", (-32768)::smallint, 0::bigint, NULL::bigint, NULL::text, 0
        FROM served WHERE name IS NOT NULL
        UNION ALL
        SELECT head.*, CASE
            WHEN %(without_groups)s::jsonb ? (head.priority || ' ' || head.queue) THEN %(page_size)s
            WHEN head.priority = lane.priority THEN lane.groups_listed + 1
            ELSE (head.group_id <> {UNGROUPED})::integer END
        FROM lane, LATERAL (
            SELECT queue::text, priority, {GROUP} AS group_id, id, name::text FROM jobgroups_job
            WHERE {IS_CLAIMABLE} AND queue = lane.queue AND (priority, {GROUP}) > (
                lane.priority,
                CASE WHEN lane.groups_listed < %(page_size)s THEN lane.group_id
                     ELSE {PAST_ALL_GROUPS} END
            )
            ORDER BY priority, {GROUP}, id LIMIT 1
        ) AS head
    )
    SELECT queue, priority, group_id, next_id, job_name FROM lane WHERE next_id IS NOT NULL
"""

PAGE = f"""
    WITH RECURSIVE lane (group_id, next_id, job_name) AS (
        SELECT %(after)s::bigint, NULL::bigint, NULL::text
        UNION ALL
        SELECT head.* FROM lane, LATERAL (
            SELECT {GROUP}, id, name::text FROM jobgroups_job
            WHERE {IS_CLAIMABLE} AND queue = %(queue)s AND priority = %(priority)s
              AND {GROUP} > lane.group_id AND {GROUP} <= %(until)s
            ORDER BY {GROUP}, id LIMIT 1
        ) AS head
    )
    SELECT * FROM lane WHERE next_id IS NOT NULL LIMIT %(size)s
"""


def survey(
    queues: Sequence[str] | None,
    *,
    quarantined: bool,
    page_size: int = 2**31 - 1,
    without_groups: Sequence[tuple[str, int]] = (),
) -> list[Lane]:
    """At most a page of groups for each queue and priority, and at most one for those given."""
    skipped = {f"{priority} {queue}": True for queue, priority in without_groups}
    rows = database.execute(
        SURVEY.format(queues=NAMED_QUEUES if queues else ALL_QUEUES),
        queues=list(queues or ()),
        quarantined=quarantined,
        page_size=page_size,
        without_groups=msgspec.json.encode(skipped).decode(),
    )
    return list(starmap(Lane, rows))


def page(
    queue: str, priority: int, after: int, until: int, size: int, *, quarantined: bool
) -> list[Lane]:
    """The next lanes of one queue and priority, within a range of groups."""
    bounds = {"after": after, "until": until, "size": size}
    rows = database.execute(PAGE, queue=queue, priority=priority, quarantined=quarantined, **bounds)
    return [Lane(queue, priority, *row) for row in rows]


def newest_group_id() -> int:
    return int(database.execute("SELECT max(id) FROM jobgroups_group")[0][0] or 0)
