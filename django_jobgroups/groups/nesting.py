"""What settling carries between a parent and its children: blocks and cancels down, failures up.

Claims do not wait for this. They read a job's ancestors themselves.
"""

from collections.abc import Collection

from django_jobgroups.db import database
from django_jobgroups.db.prepared import Prepared
from django_jobgroups.db.refusals import updating
from django_jobgroups.db.sql import array
from django_jobgroups.groups import ledger, members
from django_jobgroups.groups.admission import IS_CANCELLED_ABOVE
from django_jobgroups.groups.conditions import LIVE_STATES, any_ancestor, children_of, is_blocking

CHILDREN_AT_ONCE = 2000

THESE = "id = ANY (%(ids)s::bigint[])"

BLOCKS_CHILDREN = f"(g.blocked_above OR {is_blocking('g')})"

# The ends of queries for the children of ``g`` that have yet to follow it.
LAGGING = [
    children_of("g", "active", "AND g.state = 'cancelling'"),
    *(
        children_of("g", s, f"AND child.blocked_above = (NOT {BLOCKS_CHILDREN})")
        for s in LIVE_STATES
    ),
]


def _any(queries: list[str]) -> str:
    return "(" + " OR ".join(f"(SELECT true {end} LIMIT 1) IS NOT NULL" for end in queries) + ")"


HAS_LIVE_CHILDREN = _any([children_of("g", state) for state in LIVE_STATES])
HAS_LAGGING_CHILDREN = f"CASE WHEN {HAS_LIVE_CHILDREN} THEN {_any(LAGGING)} ELSE false END"

FAILING_CHILD = """
    FROM jobgroups_group AS child WHERE child.parent_id = g.id AND child.fails_parent
    ORDER BY child.id + 0
"""
# Whether its failure policy applies.
HAS_FAILURES = _any([members.in_state("failed", "g.id"), FAILING_CHILD])

_IS_BLOCKED_ABOVE = any_ancestor("g", is_blocking("ancestor"))

FOLLOW_ANCESTORS = Prepared(
    updating(
        "jobgroups_group AS g",
        f"""{THESE} AND finished_at IS NULL AND (
        blocked_above <> {_IS_BLOCKED_ABOVE} OR (state = 'active' AND {IS_CANCELLED_ABOVE})
    ) IS TRUE""",
        f"""blocked_above = {_IS_BLOCKED_ABOVE}, (state, cancel_reason) = (
        SELECT CASE WHEN follows THEN 'cancelling' ELSE g.state END,
               CASE WHEN follows THEN 'Its parent, group ' || g.parent_id || ', was cancelled.'
                    ELSE g.cancel_reason END
        FROM (SELECT g.state = 'active' AND {IS_CANCELLED_ABOVE}) AS above (follows)
    )""",
    )
)

_LOCKED = (f"SELECT * FROM (SELECT id {end} FOR NO KEY UPDATE SKIP LOCKED) AS c" for end in LAGGING)
LOCK_LAGGING = Prepared(f"""
    SELECT child.id FROM jobgroups_group AS g, LATERAL ({" UNION ALL ".join(_LOCKED)}) AS child
    WHERE g.{THESE} LIMIT {CHILDREN_AT_ONCE}
""")

_FAILS_PARENT = f"(failure_policy <> 'continue' AND {HAS_FAILURES})"

REPORT_FAILURES = Prepared(
    updating(
        "jobgroups_group AS g",
        f"{THESE} AND (fails_parent <> {_FAILS_PARENT}) IS TRUE",
        "fails_parent = NOT fails_parent",
        returning="parent_id",
    )
)


def follow_ancestors(group_ids: Collection[int]) -> None:
    database.execute(FOLLOW_ANCESTORS, ids=array(group_ids))


def lock_lagging(parent_ids: Collection[int]) -> set[int]:
    """Lock a chunk of the children that have yet to follow these groups, and return their ids."""
    return {pk for (pk,) in database.execute(LOCK_LAGGING, ids=array(parent_ids))}


def pass_down(parent_ids: Collection[int], refused: Collection[int]) -> set[int]:
    """Bring a chunk of the children into line, and return their ids."""
    child_ids = lock_lagging(parent_ids).difference(refused)
    follow_ancestors(child_ids)
    return child_ids


def report_failures(child_ids: Collection[int]) -> set[int]:
    """Note which children have failures that count for their parents, and list those parents."""
    parent_ids = {pk for (pk,) in database.execute(REPORT_FAILURES, ids=array(child_ids))}
    ledger.touch(parent_ids)
    return parent_ids
