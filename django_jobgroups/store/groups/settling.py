"""Settling: the only code that opens a stage, applies a failure policy or ends a group.

It never waits for a lock and runs no user code. Whatever it cannot do now stays in the ledger.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import starmap
from typing import Any, Literal, NamedTuple

from django_jobgroups.store import database
from django_jobgroups.store.database import NOW
from django_jobgroups.store.eligibility import GROUP_IS_OPEN, entry_state
from django_jobgroups.store.groups import ledger, members
from django_jobgroups.store.jobs.inserting import LIMIT_COLUMNS
from django_jobgroups.store.types import GroupState
from django_jobgroups.store.wakeups import Topic, wake

# These bound the transaction, and so how long block() or cancel() can wait for it.
GROUPS_AT_ONCE = 100
MEMBERS_AT_ONCE = 5000

THESE = "id = ANY (%(ids)s::bigint[])"

LOCK = f"""
    SELECT id, state = 'active' AND waiting, state = 'active' AND failure_policy = 'cancel',
           CASE WHEN max_concurrency IS NOT NULL THEN (
               SELECT true FROM (SELECT limit_key {members.in_state("ready", "g.id")}) AS ready
               WHERE limit_key IS NOT NULL LIMIT 1
           ) END
    FROM jobgroups_group AS g WHERE {THESE} FOR NO KEY UPDATE SKIP LOCKED
"""

# An earlier stage that is ending right now yields no state. It may have missed this stage, so this
# one must look again. Any other cannot end before this transaction does, and will then find it.
EARLIER_STAGES = """
    SELECT earlier_id, earlier.state, earlier.name
    FROM jobgroups_stage LEFT JOIN LATERAL (
        SELECT state, name FROM jobgroups_group WHERE id = earlier_id FOR KEY SHARE SKIP LOCKED
    ) AS earlier ON true
    WHERE later_id = %(id)s
"""

CANCEL_ON_FAILURE = f"""
    UPDATE jobgroups_group AS g SET state = 'cancelling', cancel_reason = (
        SELECT format('Job %%s (%%s) failed.', id, name)
        {members.in_state("failed", "g.id", members.FIRST_TO_RUN)} LIMIT 1
    )
    WHERE {THESE} AND state = 'active'
      AND (SELECT true {members.in_state("failed", "g.id")} LIMIT 1)
"""


def _has(*states: str) -> str:
    probes = (f"(SELECT id {members.in_state(s, 'g.id')} LIMIT 1) IS NOT NULL" for s in states)
    return f"({' OR '.join(probes)})"


def _count(state: str) -> str:
    return f"(SELECT count(*) FROM (SELECT {members.in_state(state, 'g.id')}) AS members)"


# One statement, so one snapshot: a member that changes state cannot slip between two looks.
NEXT_STEPS = f"""
    SELECT id, CASE
        WHEN finished_at IS NOT NULL THEN NULL
        WHEN state = 'cancelling' THEN CASE
            WHEN {_has("ready", "held", "scheduled")} THEN 'discard'
            WHEN NOT {_has("running")} THEN 'end' END
        WHEN NOT {GROUP_IS_OPEN} THEN CASE WHEN {_has("ready")} THEN 'hold' END
        WHEN {_has("held")} THEN 'release'
        WHEN NOT queueing_complete OR {_has("ready", "scheduled", "running")} THEN NULL
        WHEN failure_policy = 'continue' OR NOT {_has("failed")} THEN 'end'
    END,
    CASE WHEN max_concurrency IS NOT NULL AND {GROUP_IS_OPEN}
         THEN greatest(0, max_concurrency - {_count("ready")} - {_count("running")}) END
    FROM jobgroups_group AS g WHERE {THESE}
"""

END = f"""
    WITH ended AS (
        UPDATE jobgroups_group
        SET state = CASE state WHEN 'active' THEN 'completed' ELSE 'cancelled' END,
            finished_at = clock_timestamp()
        WHERE {THESE} RETURNING *
    ),
    callback AS (
        DELETE FROM jobgroups_callback WHERE group_id = ANY (%(ids)s::bigint[])
        RETURNING *, coalesce(run_at, {NOW} + delay * interval '1 second') AS run_after
    ),
    enqueued AS (
        INSERT INTO jobgroups_job (
            name, queue, priority, arguments, metadata, run_after, state, ended_group_id
            {LIMIT_COLUMNS}
        )
        SELECT name, queue, priority, arguments, metadata, run_after,
               {entry_state("run_after")}, group_id {LIMIT_COLUMNS}
        FROM callback WHERE (group_id, event) IN (SELECT id, state FROM ended)
    ),
    later AS (
        INSERT INTO jobgroups_ledger (group_id)
        SELECT later_id FROM jobgroups_stage WHERE earlier_id = ANY (%(ids)s::bigint[])
        RETURNING group_id
    )
    SELECT *, ARRAY (SELECT group_id FROM later) AS later_ids FROM ended
"""


class Step(NamedTuple):
    group_id: int
    action: Literal["discard", "hold", "release", "end"]
    free_slots: int | None  # Of an open group with max_concurrency.


@dataclass
class Settlement:
    ended: list[dict[str, Any]] = field(default_factory=list)
    released: bool = False  # Jobs may have become ready.
    # Groups to settle again: at once, or when another transaction has let go.
    unfinished: set[int] = field(default_factory=set)
    contended: set[int] = field(default_factory=set)


def settle_batch(group_ids: Collection[int]) -> Settlement:
    settlement = Settlement()
    with database.own_transaction():
        rows = database.execute(LOCK, ids=database.array(group_ids))
        locked = [group_id for group_id, *_ in rows]
        if locked:
            # First, so that every later statement sees the changes behind the folded rows.
            ledger.fold(locked)
            for group_id in (group_id for group_id, is_waiting, *_ in rows if is_waiting):
                _follow_earlier_stages(group_id, settlement)
            if strict := [group_id for group_id, _, is_strict, _ in rows if is_strict]:
                database.execute(CANCEL_ON_FAILURE, ids=database.array(strict))
            for group_id in (group_id for group_id, *_, has_keys in rows if has_keys):
                members.take_back(group_id, MEMBERS_AT_ONCE)
            _take_steps(locked, settlement)
            ledger.touch((settlement.unfinished | settlement.contended).intersection(locked))
        if skipped := set(group_ids).difference(locked):
            ledger.forget_deleted(skipped)
            settlement.contended |= skipped
    if settlement.released:
        wake(Topic.CLAIM)
    return settlement


def _follow_earlier_stages(group_id: int, settlement: Settlement) -> None:
    stages = database.execute(EARLIER_STAGES, id=group_id)
    states = {state for _, state, _ in stages}
    if GroupState.CANCELLED in states:
        earlier_id, _, name = min(stage for stage in stages if stage[1] == GroupState.CANCELLED)
        label = f"{earlier_id} ({name})" if name else earlier_id
        database.execute(
            """UPDATE jobgroups_group SET state = 'cancelling', cancel_reason = %(reason)s
               WHERE id = %(id)s""",
            id=group_id,
            reason=f"Earlier stage {label} was cancelled.",
        )
    elif None in states:
        settlement.contended.add(group_id)
    elif states <= {GroupState.COMPLETED}:
        database.execute(
            "UPDATE jobgroups_group SET waiting = false WHERE id = %(id)s", id=group_id
        )


def _take_steps(group_ids: list[int], settlement: Settlement) -> None:
    steps = _next_steps(group_ids)
    ending = [step.group_id for step in steps if step.action == "end"]
    moves = [step for step in steps if step.action != "end"]
    moved = {}
    for step in moves:
        count = _move_members(step, MEMBERS_AT_ONCE // len(moves))
        settlement.released |= step.action == "release" and count > 0
        if count != step.free_slots:  # A group that is now full needs no second look.
            moved[step.group_id] = count
    for step in _next_steps(moved):
        if step.action == "end":
            ending.append(step.group_id)
        elif moved[step.group_id]:
            settlement.unfinished.add(step.group_id)
        else:
            settlement.contended.add(step.group_id)
    if ending:
        _end(ending, settlement)


def _next_steps(group_ids: Collection[int]) -> list[Step]:
    rows = database.execute(NEXT_STEPS, ids=database.array(group_ids)) if group_ids else []
    return [step for step in starmap(Step, rows) if step.action and step.free_slots != 0]


def _move_members(step: Step, share: int) -> int:
    if step.action == "release" and step.free_slots:
        return members.release_in_order(step.group_id, min(share, step.free_slots))
    moves = {"release": members.release, "hold": members.hold, "discard": members.discard}
    return moves[step.action](step.group_id, share)


def _end(group_ids: list[int], settlement: Settlement) -> None:
    # This lock excludes everyone who is adding a member. Only a look taken under it is final.
    rows = database.execute(
        f"SELECT id FROM jobgroups_group WHERE {THESE} FOR UPDATE SKIP LOCKED",
        ids=database.array(group_ids),
    )
    exclusive = [group_id for (group_id,) in rows]
    settlement.contended.update(set(group_ids).difference(exclusive))
    if ending := [step.group_id for step in _next_steps(exclusive) if step.action == "end"]:
        settlement.ended = database.execute_named(END, ids=database.array(ending))
        settlement.released = True
        for row in settlement.ended:
            settlement.unfinished.update(row.pop("later_ids"))
