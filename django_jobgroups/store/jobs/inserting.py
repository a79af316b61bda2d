"""Inserting jobs, alone or into a group."""

from functools import cache
from typing import Any

import msgspec

from django_jobgroups.exceptions import GroupClosed
from django_jobgroups.store import database
from django_jobgroups.store.database import NOW
from django_jobgroups.store.eligibility import entry_state, member_entry_state
from django_jobgroups.store.types import UNGROUPED, Claim, Draft, GroupState, Lane, Placement
from django_jobgroups.store.wakeups import Topic, wake
from django_jobgroups.utils.moments import from_epoch

COLUMNS = "name, queue, priority, arguments, metadata, run_after, state"
VALUES = "%(name)s, %(queue)s, %(priority)s, %(arguments)s, %(metadata)s"
# Left out where there is no limit, as each parameter slows a single enqueue.
LIMIT_COLUMNS = ", limit_key, limit_concurrency, limit_rate, limit_ordered"
LIMIT_VALUES = ", %(limit_key)s, %(limit_concurrency)s, %(limit_rate)s, %(limit_ordered)s"

# What the database decides about a new job. The rest of its row is the draft and the defaults.
# Times come as numbers, which load several times faster.
DECIDED = "id, state, date_part('epoch', run_after), date_part('epoch', enqueued_at)"

ENTRY = f"SELECT {{run_after}} AS run_after, {entry_state('{run_after}')} AS entry_state"

INSERT = f"""
    INSERT INTO jobgroups_job ({COLUMNS}, unique_key {{limit_columns}})
    VALUES ({VALUES}, {{run_after}}, {{state}}, %(unique_key)s {{limit_values}}) {{on_conflict}}
    RETURNING {DECIDED}
"""

# The lock keeps the job from starting before the caller's data is committed.
FIND_WAITING = """
    SELECT *, false AS is_new FROM jobgroups_job
    WHERE unique_key = %(unique_key)s AND name = ANY (%(names)s) AND state <> 'running'
    LIMIT 1 FOR SHARE
"""

# FOR KEY SHARE keeps the group from ending before the caller commits, and hinders nothing else.
ADMISSION = f"""
    SELECT id, {{run_after}} AS run_after,
           {member_entry_state("{run_after}")} AS entry_state
    FROM jobgroups_group
    WHERE id = %(group_id)s AND state = 'active' AND (NOT queueing_complete OR {{is_insider}})
    FOR KEY SHARE
"""

IS_RUNNING = "EXISTS (SELECT FROM jobgroups_job WHERE id = %(caller)s AND claim = %(token)s)"

IS_IN_EARLIER_STAGE = """
    %(caller_group_id)s IN (
        WITH RECURSIVE earlier (id) AS (
            SELECT %(group_id)s::bigint
            UNION SELECT earlier_id FROM jobgroups_stage JOIN earlier ON later_id = earlier.id
        )
        SELECT id FROM earlier
    )
"""

INSERT_MEMBER = f"""
    WITH admission AS ({{admission}}),
    counted AS (INSERT INTO jobgroups_ledger (group_id, added) SELECT id, 1 FROM admission)
    INSERT INTO jobgroups_job ({COLUMNS}, group_id {{limit_columns}})
    SELECT {VALUES}, run_after, entry_state, id {{limit_values}} FROM admission
    RETURNING {DECIDED}
"""

COPY = f"""
    COPY jobgroups_job ({", ".join(Draft.__struct_fields__)}, run_after, state, group_id) FROM STDIN
"""


def insert(
    draft: Draft, placement: Placement, unique_key: str | None, names: list[str]
) -> dict[str, Any]:
    """Insert the job, or find the one of these names that waits with the same key."""
    insertion = _insertion(_run_after(placement), bool(unique_key), bool(draft.limit_key))
    prelude = database.READ_COMMITTED if unique_key else database.BARE
    values = {**msgspec.structs.asdict(draft), **_timing(placement), "unique_key": unique_key}
    # Another caller may take the key between the two statements, and a worker free it again.
    while True:
        if unique_key and (found := _find_waiting(unique_key, names)):
            return _announced(found[0])
        if rows := database.execute(insertion, prelude, **values):
            return _announced(_new_row(values, None, rows[0]))


@cache
def _insertion(run_after: str, is_unique: bool, has_limit: bool) -> str:
    return INSERT.format(
        run_after=run_after,
        state=entry_state(run_after),
        on_conflict="ON CONFLICT DO NOTHING" if is_unique else "",
        **_limit_parts(has_limit),
    )


def _find_waiting(unique_key: str, names: list[str]) -> list[dict[str, Any]]:
    values = {"unique_key": unique_key, "names": names}
    if database.connection().get_autocommit():
        return database.execute_named(FIND_WAITING, database.READ_COMMITTED, **values)
    # A job that is claimed just as it is found stays locked although it is not returned, and its
    # worker could not finish it until the caller commits.
    rows = database.execute_named(f"SAVEPOINT finding; {FIND_WAITING}", **values)
    database.execute("RELEASE finding" if rows else "ROLLBACK TO finding; RELEASE finding")
    return rows


def insert_member(
    draft: Draft, placement: Placement, group_id: int, caller: Claim | None
) -> dict[str, Any]:
    admission, parameters = _admission(placement, group_id, caller)
    values = msgspec.structs.asdict(draft)
    sql = _member_insertion(admission, bool(draft.limit_key))
    rows = database.execute(sql, database.READ_COMMITTED, **values, **parameters)
    if not rows:
        raise _refusal(group_id)
    return _announced(_new_row(values, group_id, rows[0]))


@cache
def _member_insertion(admission: str, has_limit: bool) -> str:
    return INSERT_MEMBER.format(admission=admission, **_limit_parts(has_limit))


def _limit_parts(has_limit: bool) -> dict[str, str]:
    columns, values = (LIMIT_COLUMNS, LIMIT_VALUES) if has_limit else ("", "")
    return {"limit_columns": columns, "limit_values": values}


def _new_row(row: dict[str, Any], group_id: int | None, decided: database.Row) -> dict[str, Any]:
    row["id"], row["state"], run_after, enqueued_at = decided
    row["run_after"], row["enqueued_at"] = from_epoch(run_after), from_epoch(enqueued_at)
    row["group_id"], row["is_new"] = group_id, True
    return row


def _announced(row: dict[str, Any]) -> dict[str, Any]:
    group_id = UNGROUPED if row["limit_key"] else row["group_id"] or UNGROUPED
    lane = Lane(row["queue"], row["priority"], group_id, row["id"], row["name"], row["limit_key"])
    wake(Topic.for_state(row["state"]), lane)
    return row


class BulkWriter:
    """Copies jobs in, within the caller's transaction."""

    def __init__(self, placement: Placement, group_id: int | None, caller: Claim | None) -> None:
        self._group_id = group_id
        self._count = 0
        if group_id:
            source, parameters = _admission(placement, group_id, caller)
        else:
            source, parameters = ENTRY.format(run_after=_run_after(placement)), _timing(placement)
        rows = database.execute(
            f"SELECT run_after::text, entry_state FROM ({source}) AS admission", **parameters
        )
        if not rows:
            raise _refusal(group_id)
        [(self._run_after, self._state)] = rows

    def write(self, drafts: list[Draft]) -> None:
        shared = (self._run_after, self._state, self._group_id)
        with (
            database.cursor() as cursor,
            cursor.copy(COPY) as copy,
        ):
            for draft in drafts:
                copy.write_row(msgspec.structs.astuple(draft) + shared)
        self._count += len(drafts)

    def finish(self) -> int:
        if self._group_id:
            database.execute(
                "INSERT INTO jobgroups_ledger (group_id, added) VALUES (%(group_id)s, %(count)s)",
                group_id=self._group_id,
                count=self._count,
            )
        wake(Topic.for_state(self._state))
        return self._count


def _run_after(placement: Placement) -> str:
    """The simplest expression that will do, since planning takes longer than inserting."""
    if placement.run_at:
        return "%(run_at)s::timestamptz"
    return f"{NOW} + %(delay)s * interval '1 second'" if placement.delay else NOW


def _timing(placement: Placement) -> dict[str, Any]:
    return {"run_at": placement.run_at, "delay": placement.delay}


def _admission(
    placement: Placement, group_id: int, caller: Claim | None
) -> tuple[str, dict[str, Any]]:
    """The query that lets the caller add to a group, and its parameters."""
    parameters = {**_timing(placement), "group_id": group_id}
    is_insider = "false"
    if caller and caller.group_id:
        parameters.update(caller=caller.id, token=caller.token, caller_group_id=caller.group_id)
        is_member = caller.group_id == group_id
        is_insider = IS_RUNNING if is_member else f"({IS_RUNNING} AND {IS_IN_EARLIER_STAGE})"
    return ADMISSION.format(run_after=_run_after(placement), is_insider=is_insider), parameters


def _refusal(group_id: int | None) -> GroupClosed:
    match database.execute("SELECT state FROM jobgroups_group WHERE id = %(id)s", id=group_id):
        case [(GroupState.ACTIVE,)]:
            reason = (
                "is marked queueing complete: only its running members, and those of earlier "
                "stages, may add to it"
            )
        case [(state,)]:
            reason = f"is {state} and takes no more jobs"
        case _:
            reason = "no longer exists"
    return GroupClosed(f"Group {group_id} {reason}.")
