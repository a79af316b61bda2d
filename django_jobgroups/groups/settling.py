"""Settling: the only code that opens a stage, applies a failure policy or ends a group.

It never waits for a lock and runs no user code. Whatever it cannot do now stays in the ledger.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from itertools import starmap
from typing import Any, Literal, NamedTuple

from django import db

from django_jobgroups.claiming.wakeups import Topic, wake
from django_jobgroups.db import database
from django_jobgroups.db.local_settings import LocalSettings, bounded
from django_jobgroups.db.prepared import Prepared
from django_jobgroups.db.refusals import count_of, updating
from django_jobgroups.db.sql import array
from django_jobgroups.groups import deadlines, ledger, members, nesting, stages
from django_jobgroups.groups.admission import IS_CANCELLED_ABOVE
from django_jobgroups.groups.conditions import (
    GROUP_IS_OPEN,
    GROUP_RUNS_MEMBERS,
    is_overdue,
    root_above,
)
from django_jobgroups.groups.nesting import THESE
from django_jobgroups.job.eligibility import (
    WAITING_STATES,
    due_state,
)
from django_jobgroups.job.inserting import insertion

# These bound the transaction, and so how long block() or cancel() can wait for it.
GROUPS_AT_ONCE = 100
MEMBERS_AT_ONCE = 5000

LOCK = Prepared(f"""
    SELECT id, path <> '', state = 'active' AND waiting,
           state = 'active' AND failure_policy = 'cancel', state = 'active' AND {is_overdue("g")}
    FROM jobgroups_group AS g WHERE {THESE} FOR NO KEY UPDATE SKIP LOCKED
""")

CANCEL_ON_FAILURE = Prepared(
    updating(
        "jobgroups_group AS g",
        f"{THESE} AND (state = 'active' AND {nesting.HAS_FAILURES}) IS TRUE",
        f"""state = 'cancelling', cancel_reason = coalesce((
        SELECT 'Job ' || id || ' (' || name || ') failed.'
        {members.in_state("failed", "g.id", members.FIRST_TO_RUN)} LIMIT 1
    ), (
        SELECT concat('A job failed in group ', id, nullif(' (' || name || ')', ' ()'), '.')
        {nesting.FAILING_CHILD} LIMIT 1
    ))""",
    )
)


def _has(*states: str, condition: str = "") -> str:
    ends = (members.in_state(state, "g.id", condition=condition) for state in states)
    return "(" + " OR ".join(f"(SELECT id {end} LIMIT 1) IS NOT NULL" for end in ends) + ")"


# One statement, so one snapshot: a member that changes state cannot slip between two looks.
# Nor can a cancel above, whose stopping of the last member would pass for a completion.
NEXT_STEPS = Prepared(f"""
    SELECT id, CASE
        WHEN state = 'cancelling' AND {_has(*WAITING_STATES, condition=members.IS_DISCARDED)}
        THEN 'discard'
        WHEN NOT {GROUP_RUNS_MEMBERS} AND {_has("ready")} THEN 'hold'
        WHEN {GROUP_RUNS_MEMBERS} AND {_has("held")} THEN 'release'
        WHEN state = 'active' AND NOT ({GROUP_IS_OPEN} AND queueing_complete) THEN NULL
        WHEN {nesting.HAS_LIVE_CHILDREN} OR {_has(*WAITING_STATES, "running")} THEN NULL
        WHEN state = 'active' AND {IS_CANCELLED_ABOVE} THEN NULL
        WHEN state = 'cancelling' OR failure_policy = 'continue' OR NOT {nesting.HAS_FAILURES}
        THEN 'end'
    END,
    {nesting.HAS_LAGGING_CHILDREN}
    FROM jobgroups_group AS g WHERE {THESE} AND finished_at IS NULL
""")

INSERT_CALLBACKS = insertion(
    "FROM callback",
    state=due_state("callback.parent_id", "false"),
    group_id="parent_id",
    root_id=root_above("callback"),
    ended_group_id="group_id",
    outlasts_cancel="event = 'cancelled'",
)

# A child's callback job is a member of its parent from the moment the child ends.
END = Prepared(f"""
    WITH ended AS (
        UPDATE jobgroups_group
        SET state = CASE state WHEN 'active' THEN 'completed' ELSE 'cancelled' END,
            finished_at = clock_timestamp()
        WHERE {THESE} RETURNING *
    ),
    callback AS (
        SELECT stored.*, parent_id, path
        FROM jobgroups_callback AS stored JOIN ended ON (group_id, event) = (ended.id, ended.state)
        WHERE group_id = ANY (%(ids)s::bigint[])
    ),
    dropped AS (DELETE FROM jobgroups_callback WHERE group_id = ANY (%(ids)s::bigint[])),
    enqueued AS ({INSERT_CALLBACKS} RETURNING group_id, root_id),
    counted AS ({ledger.entries_for("enqueued", added="count(*)")}),
    marked AS ({stages.MARK_ENDED}),
    affected AS (
        INSERT INTO jobgroups_ledger (group_id)
        SELECT later_id FROM jobgroups_stage WHERE earlier_id = ANY (%(ids)s::bigint[])
        UNION SELECT parent_id FROM ended WHERE parent_id IS NOT NULL
        RETURNING group_id
    )
    SELECT *, ARRAY (SELECT group_id FROM affected) AS affected_ids FROM ended
    WHERE {count_of("ended", "cardinality(%(ids)s::bigint[])")} > 0
      AND {count_of("enqueued", "(SELECT count(*) FROM callback)")} >= 0
""")


class Locked(NamedTuple):
    id: int
    is_nested: bool
    is_waiting: bool
    is_strict: bool
    is_overdue: bool


class Step(NamedTuple):
    group_id: int
    action: Literal["discard", "hold", "release", "end"] | None
    has_lagging_children: bool

    @property
    def moves_members(self) -> bool:
        return self.action not in (None, "end")


@dataclass
class Settlement:
    ended: list[dict[str, Any]] = field(default_factory=list)
    released: bool = False  # Jobs may have become ready.
    # Groups to settle again: at once, or when another transaction has let go.
    unfinished: set[int] = field(default_factory=set)
    contended: set[int] = field(default_factory=set)
    # Batches of groups that have failed, perhaps for the sake of one row.
    refused: list[tuple[list[int], db.Error]] = field(default_factory=list)

    def raise_if_refused(self) -> None:
        for _, error in self.refused:
            raise error


class Refused(NamedTuple):
    """The rows that the database is known not to let change. Settling goes on past them."""

    members: Collection[int] = ()
    children: Collection[int] = ()


NONE_REFUSED = Refused()


def settle_batch(group_ids: Collection[int], refused: Refused = NONE_REFUSED) -> Settlement:
    settlement = Settlement()
    with database.own_transaction(bounded()):
        groups = list(starmap(Locked, database.execute(LOCK, ids=array(group_ids))))
        locked = [group.id for group in groups]
        if locked:
            # First, so that every later statement sees the changes behind the folded rows.
            ledger.fold(locked)
            _follow_others(groups, settlement)
            _take_steps(locked, settlement, refused)
            # Last, so that no group ends with a failure that its parent does not know of.
            if nested := [group.id for group in groups if group.is_nested]:
                settlement.unfinished |= nesting.report_failures(nested)
            ledger.touch((settlement.unfinished | settlement.contended).intersection(locked))
        if skipped := set(group_ids).difference(locked):
            ledger.forget_deleted(skipped)
            settlement.contended |= skipped
    if settlement.released:
        wake(Topic.CLAIM)
    return settlement


def follow_others(group_id: int) -> None:
    """Do only the first part of settling a group, and list its children to be settled singly."""
    with database.own_transaction(bounded()):
        rows = database.execute(LOCK, ids=array([group_id]))
        _follow_others(list(starmap(Locked, rows)), Settlement())
        ledger.touch(nesting.lock_lagging([group_id]))


def _follow_others(groups: list[Locked], settlement: Settlement) -> None:
    """Change the groups' own rows as their deadlines, stages, ancestors and failures demand."""
    if overdue := [group.id for group in groups if group.is_overdue]:
        deadlines.cancel(overdue)
    for group in groups:
        if group.is_waiting and not group.is_overdue and not stages.follow_earlier(group.id):
            settlement.contended.add(group.id)
    if strict := [group.id for group in groups if group.is_strict]:
        database.execute(CANCEL_ON_FAILURE, ids=array(strict))
    if nested := [group.id for group in groups if group.is_nested]:
        nesting.follow_ancestors(nested)


def _take_steps(group_ids: list[int], settlement: Settlement, refused: Refused) -> None:
    steps = next_steps(group_ids)
    if parent_ids := {step.group_id for step in steps if step.has_lagging_children}:
        _pass_down(parent_ids, settlement, refused.children)
    ending = [step.group_id for step in steps if step.action == "end"]
    moves = [step for step in steps if step.moves_members]
    moved = _move_members(moves, refused.members)
    settlement.released |= any(s.action == "release" and s.group_id in moved for s in moves)
    for step in next_steps([step.group_id for step in moves]):
        if step.action == "end":
            ending.append(step.group_id)
        elif step.moves_members:
            is_going_on = step.group_id in moved
            (settlement.unfinished if is_going_on else settlement.contended).add(step.group_id)
    if ending:
        _end(ending, settlement)


def next_steps(group_ids: Collection[int], settings: LocalSettings | None = None) -> list[Step]:
    rows = database.execute(NEXT_STEPS, settings, ids=array(group_ids)) if group_ids else []
    return list(starmap(Step, rows))


def _pass_down(parent_ids: set[int], settlement: Settlement, refused: Collection[int]) -> None:
    if child_ids := nesting.pass_down(parent_ids, refused):
        ledger.touch(child_ids)
        settlement.unfinished |= child_ids | parent_ids
        settlement.released = True  # Members that were never held may start again.
    else:
        settlement.contended |= parent_ids


def _move_members(steps: list[Step], refused_jobs: Collection[int]) -> dict[int, int]:
    moves: dict[str, Callable[[members.Counts], members.Counts]] = {
        "release": partial(members.release, refused=refused_jobs),
        "hold": members.hold,
        "discard": members.discard,
    }
    sizes = defaultdict[str, dict[int, int]](dict)
    for step in steps:
        sizes[str(step.action)][step.group_id] = MEMBERS_AT_ONCE // len(steps)
    return {pk: count for move, own in sizes.items() for pk, count in moves[move](own).items()}


def _end(group_ids: list[int], settlement: Settlement) -> None:
    # This lock excludes everyone who is adding a member. Only a look taken under it is final.
    rows = database.execute(
        f"SELECT id FROM jobgroups_group WHERE {THESE} FOR UPDATE SKIP LOCKED",
        ids=array(group_ids),
    )
    exclusive = [group_id for (group_id,) in rows]
    settlement.contended.update(set(group_ids).difference(exclusive))
    if ending := [step.group_id for step in next_steps(exclusive) if step.action == "end"]:
        settlement.ended = database.execute_named(END, ids=array(ending))
        settlement.released = True
        for row in settlement.ended:
            settlement.unfinished.update(row.pop("affected_ids"))
