"""Inserting jobs, alone or into a group."""

from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any, NamedTuple

import msgspec

from django_jobgroups.claiming.lanes import UNGROUPED, Lane
from django_jobgroups.claiming.wakeups import Topic, wake
from django_jobgroups.db import database
from django_jobgroups.db.prepared import Prepared
from django_jobgroups.db.sql import NOW, as_json, from_epoch
from django_jobgroups.groups import admission
from django_jobgroups.groups.conditions import root_above
from django_jobgroups.groups.ledger import entries_for
from django_jobgroups.job.eligibility import HAS_EXPIRED, entry_state, expiry, member_entry_state
from django_jobgroups.job.rows import LIMIT_COLUMNS, Claim, NewJob, ResolvedOptions
from django_jobgroups.utils.validation import LATEST

NEW_JOB_COLUMNS = "name, queue, priority, arguments, metadata"
COLUMNS = f"{NEW_JOB_COLUMNS}, run_after, state"
VALUES = "%(name)s, %(queue)s, %(priority)s::smallint, %(arguments)s, %(metadata)s"
LIMIT_VALUES = """,
    %(limit_key)s, %(limit_concurrency)s::integer, %(limit_rate)s, %(limit_ordered)s::boolean
"""
EXTRA_COLUMNS = f"{LIMIT_COLUMNS}, expires_at"

# What the database decides about a new job. The rest of its row is the new job and the defaults.
# As one column, with the times as numbers, it loads several times faster.
DECIDED = """json_build_array(
    id, state, date_part('epoch', run_after), date_part('epoch', enqueued_at),
    date_part('epoch', expires_at), root_id
)::text"""

INSERT = f"""
    INSERT INTO jobgroups_job ({COLUMNS}, unique_key {{extra_columns}})
    VALUES ({VALUES}, {{run_after}}, {{state}}, %(unique_key)s {{extra_values}}) {{on_conflict}}
    RETURNING {DECIDED}
"""

IS_TWIN = "unique_key = %(unique_key)s AND name = ANY (%(names)s) AND state <> 'running'"

# Such a job must stand in for no other.
NEVER_RUNS = f"({HAS_EXPIRED} OR run_after > '{LATEST}')"
FREE_KEY = f"UPDATE jobgroups_job SET unique_key = NULL WHERE {IS_TWIN} AND {NEVER_RUNS}"

# The lock keeps the job from starting before the caller's data is committed.
FIND_WAITING = f"""
    SELECT *, false AS is_new FROM jobgroups_job WHERE {IS_TWIN} AND NOT {NEVER_RUNS}
    LIMIT 1 FOR {{lock}}
"""

FIND_TWIN = Prepared(FIND_WAITING.format(lock="SHARE"))

REPLACE = f"""
    WITH waiting AS MATERIALIZED ({FIND_WAITING.format(lock="NO KEY UPDATE")})
    UPDATE jobgroups_job SET (arguments, metadata, run_after, state {EXTRA_COLUMNS}) = (
        %(arguments)s, %(metadata)s, {{run_after}}, {{state}} {{extra_values}}
    )
    WHERE id = (SELECT id FROM waiting)
    RETURNING *, false AS is_new
"""

# Where new jobs go: one row of run_after, entry_state, group_id and root_id, unless it is refused.
ENTRY = "SELECT {run_after}, {state}, NULL::bigint, NULL::bigint"
MEMBER_ENTRY = f"SELECT {{run_after}}, {{state}}, id, {root_above('g')} {{admitting_group}}"
WITH_ENTRY = "WITH entry (run_after, entry_state, group_id, root_id) AS MATERIALIZED ({entry})"

INSERT_MEMBER = f"""
    {WITH_ENTRY},
    counted AS (
        INSERT INTO jobgroups_ledger (group_id, root_id, added)
        SELECT group_id, root_id, 1 FROM entry
    )
    INSERT INTO jobgroups_job ({COLUMNS}, group_id, root_id {{extra_columns}})
    SELECT {VALUES}, run_after, entry_state, group_id, root_id {{extra_values}} FROM entry
    RETURNING {DECIDED}
"""

INSERT_FEW = f"""
    {WITH_ENTRY},
    added AS (
        INSERT INTO jobgroups_job ({COLUMNS}, group_id, root_id {EXTRA_COLUMNS})
        SELECT {NEW_JOB_COLUMNS}, run_after, entry_state, group_id, root_id {LIMIT_COLUMNS},
               {expiry("run_after", "expires_after")}
        FROM entry, json_to_recordset(%(new_jobs)s) AS new_job (
            name text, queue text, priority smallint, arguments text, metadata text,
            limit_key text, limit_concurrency integer, limit_rate text, limit_ordered boolean,
            expires_after float
        )
        RETURNING group_id, root_id
    ),
    counted AS ({entries_for("added", added="count(*)")})
    SELECT entry_state FROM entry
"""

ADMIT_MANY = f"""
    {WITH_ENTRY}
    SELECT date_part('epoch', greatest(run_after, {NOW})), run_after::text, entry_state, group_id,
           root_id
    FROM entry
"""

COPY = (
    f"COPY jobgroups_job ({NEW_JOB_COLUMNS} {EXTRA_COLUMNS}, run_after, state, group_id, root_id)"
)


class Uniqueness(NamedTuple):
    key: str
    names: list[str]  # Of the job's class, and its aliases.
    replaces: bool


def insert(new_job: NewJob, resolved: ResolvedOptions, unique: Uniqueness | None) -> dict[str, Any]:
    """Insert the job, or find the one that waits with the same key."""
    run_after = _run_after(resolved)
    insertion = _insertion(run_after, bool(unique), _has_extras(new_job))
    values = {**msgspec.structs.asdict(new_job), **_timing(resolved), "unique_key": None}
    if not unique:
        return _announced(_new_row(values, database.execute(insertion, **values)[0]))

    values.update(unique_key=unique.key, names=unique.names)
    finding = _replacement(run_after) if unique.replaces else FIND_TWIN
    # Another caller may take the key between the two statements, and a worker free it again.
    while not (found := _find_waiting(finding, values)):
        if rows := database.execute(insertion, **values):
            return _announced(_new_row(values, rows[0]))
        database.execute(FREE_KEY, **values)
    return _announced(found[0])


def insert_member(
    new_job: NewJob, resolved: ResolvedOptions, group_id: int, caller: Claim | None
) -> dict[str, Any]:
    entry, parameters = _entry(resolved, group_id, caller)
    values = {**msgspec.structs.asdict(new_job), **parameters}
    sql = _member_insertion(entry, _has_extras(new_job))
    if not (rows := database.execute(sql, **values)):
        raise admission.refusal(group_id)
    admission.note_addition(group_id)
    return _announced(_new_row(values, rows[0]))


def insert_few(
    new_jobs: list[NewJob], resolved: ResolvedOptions, group_id: int | None, caller: Claim | None
) -> None:
    """In one statement, where copying them in takes three."""
    entry, parameters = _entry(resolved, group_id, caller)
    sql = Prepared(INSERT_FEW.format(entry=entry))
    rows = database.execute(sql, new_jobs=as_json(new_jobs), **parameters)
    if group_id and not rows:
        raise admission.refusal(group_id)
    if new_jobs:
        admission.note_addition(group_id)
        wake(Topic.for_state(rows[0][0]))


class BulkWriter:
    """Copies jobs in, within the caller's transaction."""

    def __init__(
        self, resolved: ResolvedOptions, group_id: int | None, caller: Claim | None
    ) -> None:
        entry, parameters = _entry(resolved, group_id, caller)
        rows = database.execute(ADMIT_MANY.format(entry=entry), **parameters)
        if group_id and not rows:
            raise admission.refusal(group_id)
        self._due_at = datetime.fromtimestamp(rows[0][0], UTC)
        self._shared = rows[0][1:]
        self._count = 0

    def write(self, new_jobs: list[NewJob]) -> None:
        with database.cursor() as cursor, cursor.copy(f"{COPY} FROM STDIN") as copy:
            for new_job in new_jobs:
                row = msgspec.structs.astuple(new_job)
                if new_job.expires_after:
                    row = (*row[:-1], self._due_at + timedelta(seconds=new_job.expires_after))
                copy.write_row(row + self._shared)
        self._count += len(new_jobs)

    def finish(self) -> int:
        _, state, group_id, root_id = self._shared
        if group_id:
            database.execute(
                """INSERT INTO jobgroups_ledger (group_id, root_id, added)
                   VALUES (%(group_id)s, %(root_id)s, %(count)s)""",
                group_id=group_id,
                root_id=root_id,
                count=self._count,
            )
            admission.note_addition(group_id)
        wake(Topic.for_state(state))
        return self._count


def _has_extras(new_job: NewJob) -> bool:
    """Their columns are otherwise left out, as each parameter slows a single enqueue."""
    return bool(new_job.limit_key or new_job.expires_after)


def _extras(run_after: str, has_extras: bool) -> dict[str, str]:
    values = f"{LIMIT_VALUES}, {expiry(run_after, '%(expires_after)s::float')}"
    return {"extra_columns": EXTRA_COLUMNS * has_extras, "extra_values": values * has_extras}


@cache
def _insertion(run_after: str, is_unique: bool, has_extras: bool) -> str:
    return Prepared(
        INSERT.format(
            run_after=run_after,
            state=entry_state(run_after),
            on_conflict="ON CONFLICT DO NOTHING" if is_unique else "",
            **_extras(run_after, has_extras),
        )
    )


@cache
def _replacement(run_after: str) -> str:
    state = entry_state(run_after)
    return Prepared(REPLACE.format(run_after=run_after, state=state, **_extras(run_after, True)))


@cache
def _member_insertion(entry: str, has_extras: bool) -> str:
    return Prepared(INSERT_MEMBER.format(entry=entry, **_extras("run_after", has_extras)))


def _find_waiting(sql: str, values: dict[str, Any]) -> list[dict[str, Any]]:
    if database.connection().get_autocommit():
        return database.execute_named(sql, **values)
    # A job that is claimed just as it is found stays locked although it is not returned, and its
    # worker could not finish it until the caller commits.
    connection = database.connection()
    savepoint = connection.savepoint() or ""
    if not (rows := database.execute_named(sql, **values)):
        connection.savepoint_rollback(savepoint)
    connection.savepoint_commit(savepoint)
    return rows


def _new_row(row: dict[str, Any], decided: database.Row) -> dict[str, Any]:
    row["id"], row["state"], run_after, enqueued_at, expires_at, row["root_id"] = (
        msgspec.json.decode(decided[0])
    )
    row["run_after"], row["enqueued_at"] = from_epoch(run_after), from_epoch(enqueued_at)
    row["expires_at"], row["is_new"] = expires_at and from_epoch(expires_at), True
    return row


def _announced(row: dict[str, Any]) -> dict[str, Any]:
    tree = UNGROUPED if row["limit_key"] else row["root_id"] or row.get("group_id") or UNGROUPED
    lane = Lane(row["queue"], row["priority"], tree, row["id"], row["name"], row["limit_key"])
    wake(Topic.for_state(row["state"]), lane)
    return row


def _run_after(resolved: ResolvedOptions) -> str:
    """The simplest expression that will do, since planning takes longer than inserting."""
    if resolved.run_at:
        return "%(run_at)s::timestamptz"
    return f"{NOW} + %(delay)s * interval '1 second'" if resolved.delay else NOW


def _timing(resolved: ResolvedOptions) -> dict[str, Any]:
    return {"run_at": resolved.run_at, "delay": resolved.delay}


def _entry(
    resolved: ResolvedOptions, group_id: int | None, caller: Claim | None
) -> tuple[str, dict[str, Any]]:
    admitting, parameters = admission.for_caller(group_id, caller) if group_id else ("", {})
    return _entry_sql(_run_after(resolved), admitting), {**_timing(resolved), **parameters}


@cache
def _entry_sql(run_after: str, admitting_group: str) -> str:
    if not admitting_group:
        return ENTRY.format(run_after=run_after, state=entry_state(run_after))
    state = member_entry_state(run_after)
    return MEMBER_ENTRY.format(run_after=run_after, state=state, admitting_group=admitting_group)
