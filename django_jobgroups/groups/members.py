"""Bringing groups' waiting members into line with the groups' rows, a chunk at a time.

Each function takes the most members to move by group id, and returns how many it has moved.
"""

from collections.abc import Iterable, Mapping
from functools import partial

from django.db import transaction

from django_jobgroups.db import database
from django_jobgroups.db.local_settings import bounded
from django_jobgroups.db.prepared import Prepared
from django_jobgroups.db.refusals import count_of_locked
from django_jobgroups.db.sql import array
from django_jobgroups.db.sweeps import IN_CHUNK, Sweep
from django_jobgroups.groups.ledger import entries_for
from django_jobgroups.job import endings, waiting
from django_jobgroups.job.eligibility import GROUP_HAS_LIMIT, WAITING_STATES

Counts = Mapping[int, int]

# Only the index of members has this order, so the planner cannot choose another.
FIRST_TO_RUN = "priority DESC, id + 0"
LAST_TO_RUN = "priority, id + 0 DESC"

# How many held members are tried, in search of one whose row cannot be changed.
TRIED_AT_ONCE = 5000

IS_DISCARDED = "AND NOT outlasts_cancel"
IS_NOT_REFUSED = "AND id + 0 <> ALL (%(refused)s::bigint[])"


def in_state(state: str, group_id: str, order: str = LAST_TO_RUN, condition: str = "") -> str:
    """The end of a query for members. Dead index entries gather among the first to run."""
    return f"""
        FROM jobgroups_job WHERE state = '{state}' AND group_id = {group_id} {condition}
        ORDER BY {order}
    """


def _changing(members: str, changes: str) -> Prepared:
    """Change the first rows that a query for the members of ``given.id`` locks."""
    return Prepared(f"""
        WITH locked AS MATERIALIZED (
            SELECT chunk.ctid
            FROM unnest(%(ids)s::bigint[], %(sizes)s::integer[]) AS given (id, size),
                 LATERAL ({members} LIMIT given.size) AS chunk
        ),
        {changes}
        SELECT group_id, count(*) FROM changed WHERE {count_of_locked("changed")} > 0
        GROUP BY group_id
    """)


def _locked(state: str, order: str, condition: str = "") -> str:
    members = in_state(state, "given.id", order, condition)
    return f"SELECT * FROM (SELECT ctid {members} FOR UPDATE SKIP LOCKED) AS locked"


def _moving(members: str, changes: str) -> Prepared:
    update = f"UPDATE jobgroups_job AS job SET {changes} WHERE {IN_CHUNK} RETURNING group_id"
    return _changing(members, f"changed AS ({update})")


_AS_RELEASED = f"""
    state = 'ready',
    group_has_limit = (SELECT {GROUP_HAS_LIMIT} FROM jobgroups_group WHERE id = job.group_id)
"""

HOLD = _moving(_locked("ready", LAST_TO_RUN), "state = 'held'")
RELEASE = _moving(_locked("held", FIRST_TO_RUN, IS_NOT_REFUSED), _AS_RELEASED)

_WAITING = " UNION ALL ".join(_locked(s, LAST_TO_RUN, IS_DISCARDED) for s in WAITING_STATES)

# Only a nested group's counts have further to go.
_DISCARDING = f"""
    changed AS (DELETE FROM jobgroups_job WHERE {IN_CHUNK} RETURNING *),
    {endings.of_deleted("changed", "'cancelled'")},
    counted AS ({entries_for("changed", cancelled="count(*)", settled="root_id IS NULL")})
"""

DISCARD = _changing(_WAITING, _DISCARDING)

# The same row by row, for groups that cannot be settled because a member cannot be deleted.
DISCARD_SINGLY = Sweep(
    purpose="discard job",
    table="jobgroups_job",
    condition=f"""
        state IN ('ready', 'held', 'scheduled') {IS_DISCARDED} AND group_id = ANY (ARRAY (
            SELECT id FROM jobgroups_group
            WHERE id = ANY (%(ids)s::bigint[]) AND state = 'cancelling'
        ))
    """,
    order="state, group_id",
    changes=_DISCARDING,
    on_refusal=partial(waiting.fail_undeletable, "was cancelled with its group"),
)


NEXT_HELD = f"""
    SELECT id {in_state("held", "%(group_id)s", FIRST_TO_RUN)} LIMIT {TRIED_AT_ONCE}
"""
RELEASE_THESE = f"""
    WITH locked AS MATERIALIZED (
        SELECT ctid FROM jobgroups_job
        WHERE id = ANY (%(ids)s::bigint[]) AND (state = 'held') IS TRUE FOR UPDATE SKIP LOCKED
    ),
    changed AS (UPDATE jobgroups_job SET state = 'ready' WHERE {IN_CHUNK} RETURNING 1)
    SELECT {count_of_locked("changed")}
"""


def next_held(group_id: int) -> list[int]:
    return [job_id for (job_id,) in database.execute(NEXT_HELD, bounded(), group_id=group_id)]


def try_releasing(job_ids: list[int]) -> None:
    """Change nothing, and raise if the database would refuse to release one of the jobs."""
    with transaction.atomic(alias := database.connection().alias):
        statements = ["SET CONSTRAINTS ALL IMMEDIATE", RELEASE_THESE]
        database.execute_all(statements, bounded(), ids=array(job_ids))
        transaction.set_rollback(True, alias)


def hold(sizes: Counts) -> Counts:
    return _move(HOLD, sizes)


def release(sizes: Counts, refused: Iterable[int]) -> Counts:
    return _move(RELEASE, sizes, refused=array(refused))


def discard(sizes: Counts) -> Counts:
    return _move(DISCARD, sizes)


def _move(sql: str, sizes: Counts, **more: str) -> Counts:
    if not sizes:
        return {}
    return dict(database.execute(sql, ids=array(sizes), sizes=array(sizes.values()), **more))
