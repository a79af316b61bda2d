"""Writing a new job's row: with ``INSERT``, with ``COPY`` for many, or over a waiting twin."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from functools import cache
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, NamedTuple

import msgspec
from django import db

from django_jobgroups.carriers import carrying
from django_jobgroups.claiming.lanes import Lane
from django_jobgroups.claiming.wakeups import Topic, wake
from django_jobgroups.db import database, errors
from django_jobgroups.db.prepared import Prepared
from django_jobgroups.db.sql import NOW, Query, as_json, from_epoch
from django_jobgroups.groups import admission
from django_jobgroups.groups.conditions import root_above
from django_jobgroups.job import actions
from django_jobgroups.job.eligibility import GROUP_HAS_LIMIT, HAS_EXPIRED, MEMBER_DUE_STATE
from django_jobgroups.job.rows import (
    COPIED_COLUMNS,
    FIELDS,
    OPTIONAL_FIELDS,
    REQUIRED_FIELDS,
    TIMING,
    Claim,
    NewJob,
)
from django_jobgroups.utils.validation import LATEST

# Another caller may take a unique key between two statements, and a worker free it again.
TRIES_FOR_KEY = 100

# A group's callback is a stored ``NewJob``, so that table's row type gives the fields' types.
GIVEN_JOBS = "json_populate_recordset(NULL::jobgroups_callback, %(jobs)s)"

# What the database decides about a new job. As one column, with the times as numbers, it loads
# several times faster.
DECIDED = """json_build_array(
    id, state, root_id, group_has_limit, date_part('epoch', run_after),
    date_part('epoch', enqueued_at), date_part('epoch', expires_at)
)::text"""

# A job that never runs must stand in for no other.
NEVER_RUNS = f"({HAS_EXPIRED} OR run_after > '{LATEST}')"
IS_TWIN = "unique_key = %(unique_key)s AND name = ANY (%(names)s) AND state <> 'running'"
FREE_KEY = f"UPDATE jobgroups_job SET unique_key = NULL WHERE {IS_TWIN} AND {NEVER_RUNS}"
TAKE_KEY = "UPDATE jobgroups_job SET unique_key = NULL WHERE id = %(id)s"

# The lock keeps the job from starting before the caller's data is committed.
TWIN = f"FROM jobgroups_job WHERE {IS_TWIN} AND NOT {NEVER_RUNS} LIMIT 1"
FIND_TWIN = Prepared(f"SELECT * {TWIN} FOR SHARE")

# In its twin's place, an ordered job would run before those of its key that came in between.
HAS_NEWER = """
    SELECT FROM jobgroups_job
    WHERE limit_key BETWEEN %(limit_key)s AND %(limit_key)s AND id + 0 > %(id)s
    ORDER BY limit_key, id + 0 LIMIT 1
"""

COPY = f"""
    COPY jobgroups_job (
        {", ".join(COPIED_COLUMNS)}, expires_at, run_after, state, group_id, root_id,
        group_has_limit
    ) FROM STDIN
"""

_COUNT = "INSERT INTO jobgroups_ledger (group_id, root_id, added)"
COUNT_IN_ENTRY = f"{_COUNT} SELECT group_id, root_id, %(count)s::bigint FROM entry"
COUNT_ADDED = f"{_COUNT} VALUES (%(group_id)s, %(root_id)s, %(count)s)"

PARAMETER = "%({})s"
_copied_values = attrgetter(*COPIED_COLUMNS)


class Uniqueness(NamedTuple):
    key: str
    names: list[str]  # Of the job's class, and its aliases.
    replaces: bool
    kept_pattern: str | None


def insertion(source: str, fields: Collection[str] = FIELDS, value: str = "{}", **more: str) -> str:
    """The ``INSERT`` of new jobs from a ``FROM`` clause, which may be empty.

    ``value`` turns a field's name into its SQL: by default the column of that name, and with
    ``PARAMETER`` a placeholder. ``more`` has the SQL of further columns, and ``state`` if due.
    """
    columns = {**_columns(fields, value, more.pop("state", "'ready'")), **more}
    names, values = ", ".join(columns), ", ".join(columns.values())
    return f"INSERT INTO jobgroups_job ({names}) SELECT {values} {source}"


def insert(
    jobs: Sequence[NewJob],
    group_id: int | None,
    caller: Claim | None,
    unique_key: str | None = None,
) -> dict[str, Any] | None:
    """Insert a few jobs, and return the row of the first. None if its unique key is taken."""
    admitting, values = admission.for_caller(group_id, caller) if group_id else ("", {})
    row = {**msgspec.structs.asdict(jobs[0]), "group_id": group_id, "unique_key": unique_key}
    sql = _statement(_fields_in(jobs), len(jobs) == 1, admitting, unique_key is not None)
    given = row if len(jobs) == 1 else {"jobs": as_json(jobs)}
    rows = database.execute(sql, **{**given, **values}, count=len(jobs))
    if group_id and not rows:
        raise admission.refusal(group_id)
    if len(rows) < len(jobs):
        if unique_key is not None:
            return None
        raise db.IntegrityError(errors.SKIPPED)
    admission.note_addition(group_id)
    decided = msgspec.json.decode(rows[0][0])
    row["id"], row["state"], row["root_id"], row["group_has_limit"], *times = decided
    row["run_after"], row["enqueued_at"], row["expires_at"] = [
        at and from_epoch(at) for at in times
    ]
    wake(Topic.for_state(row["state"]), _lane_of(row) if len(jobs) == 1 else None)
    return row


def insert_unique(job: NewJob, unique: Uniqueness) -> tuple[dict[str, Any], bool]:
    """Return the row of the job, or of its twin that waits with the key, and whether it is new."""
    keeps_order = bool(unique.replaces and job.limit_ordered)
    with database.own_transaction() if keeps_order else nullcontext():
        return _insert_unique(job, unique, keeps_order)


def _insert_unique(
    job: NewJob, unique: Uniqueness, keeps_order: bool
) -> tuple[dict[str, Any], bool]:
    values = {**msgspec.structs.asdict(job), "unique_key": unique.key, "names": unique.names}
    values["kept"] = unique.kept_pattern
    for _ in range(TRIES_FOR_KEY):
        twins = _lock_twin(_replacement() if unique.replaces else FIND_TWIN, values)
        if twins and carrying.have_different_tenants(twins[0]["metadata"], job.metadata):
            # A deleted tenant had the same namespace. Its job will never run.
            database.execute(TAKE_KEY, id=twins[0]["id"])
        elif twins and keeps_order and database.execute(HAS_NEWER, **twins[0]):
            actions.cancel(Query("SELECT %s::bigint", [twins[0]["id"]]))
        elif twins:
            wake(Topic.for_state(twins[0]["state"]), _lane_of(twins[0]))
            return twins[0], False
        if row := insert([job], None, None, unique.key):
            return row, True
        database.execute(FREE_KEY, **values)
    raise db.IntegrityError(errors.SKIPPED)


class Copier:
    """Inserts many jobs a third faster than ``insert()``, within the caller's transaction.

    The group admits them all with the first chunk, and they are all due together.
    """

    def __init__(self, group_id: int | None, caller: Claim | None) -> None:
        self._group_id, self._caller = group_id, caller
        self._entry: database.Row = ()  # What the database has decided for all of them.

    def copy(self, jobs: Sequence[NewJob]) -> None:
        self._entry = self._entry or self._admit(jobs[:1])
        if not jobs:
            return
        due_at, shared = datetime.fromtimestamp(self._entry[0], UTC), self._entry[1:]
        with database.cursor() as cursor, cursor.copy(COPY) as rows:
            for job in jobs:
                expires_at = job.expires_after and due_at + timedelta(seconds=job.expires_after)
                rows.write_row((*_copied_values(job), expires_at, *shared))
        _, state, group_id, root_id, _ = shared
        if group_id:
            database.execute(COUNT_ADDED, group_id=group_id, root_id=root_id, count=len(jobs))
        admission.note_addition(group_id)
        wake(Topic.for_state(state))

    def _admit(self, first: Sequence[NewJob]) -> database.Row:
        group_id = self._group_id
        admitting, values = admission.for_caller(group_id, self._caller) if group_id else ("", {})
        columns = _columns(_fields_in(first), PARAMETER, "due_state")
        sql = f"""
            {_with_entry(admitting)}
            SELECT date_part('epoch', greatest({columns["run_after"]}, {NOW})),
                   ({columns["run_after"]})::text, {columns["state"]}, group_id, root_id,
                   group_has_limit
            FROM entry
        """
        timing = msgspec.structs.asdict(first[0]) if first else {}
        if not (rows := database.execute(sql, **timing, **values)):
            raise admission.refusal(group_id or 0)
        return rows[0]


def _fields_in(jobs: Sequence[NewJob]) -> tuple[str, ...]:
    """The fields that any of the jobs has set. Planning takes longer for each column."""
    given = [
        name
        for name, default in OPTIONAL_FIELDS.items()
        if any(getattr(job, name) != default for job in jobs)
    ]
    return (*REQUIRED_FIELDS, *given)


def _columns(fields: Collection[str], value: str, due_state: str) -> dict[str, str]:
    """The SQL for each column of a job that has these fields."""
    columns = {name: value.format(name) for name in fields if name in COPIED_COLUMNS}
    run_at, delay, expires_after = (value.format(name) for name in TIMING)
    times = {
        "run_at": f"{run_at}::timestamptz",
        "delay": f"{NOW} + {delay}::float * interval '1 s'",
    }
    if given := [sql for name, sql in times.items() if name in fields]:
        run_after = f"coalesce({', '.join(given)}, {NOW})"
        due_state = f"CASE WHEN {run_after} > {NOW} THEN 'scheduled' ELSE {due_state} END"
    else:
        run_after = NOW
    if "expires_after" in fields:
        columns["expires_at"] = (
            f"greatest({run_after}, {NOW}) + {expires_after}::float * interval '1 s'"
        )
    return {**columns, "run_after": run_after, "state": due_state}


def _with_entry(admitting_group: str) -> str:
    """A ``WITH`` whose ``entry`` says where new jobs go. It has no row if the group refuses."""
    entry = f"id, {root_above('g')}, {MEMBER_DUE_STATE}, {GROUP_HAS_LIMIT} {admitting_group}"
    return f"""
        WITH entry (group_id, root_id, due_state, group_has_limit) AS MATERIALIZED (
            SELECT {entry if admitting_group else "NULL::bigint, NULL::bigint, 'ready', false"}
        )
    """


@cache
def _statement(
    fields: tuple[str, ...], is_single: bool, admitting_group: str, is_unique: bool
) -> str:
    sources = ["entry"] * bool(admitting_group) + [f"{GIVEN_JOBS} AS given"] * (not is_single)
    more = {"unique_key": "%(unique_key)s"} if is_unique else {}
    if admitting_group:
        more = {name: f"entry.{name}" for name in ("group_id", "root_id", "group_has_limit")}
        more["state"] = "due_state"
    source = f"FROM {', '.join(sources)}" if sources else ""
    return Prepared(f"""
        {admitting_group and f"{_with_entry(admitting_group)}, counted AS ({COUNT_IN_ENTRY})"}
        {insertion(source, fields, PARAMETER if is_single else "{}", **more)}
        {"ON CONFLICT DO NOTHING" if is_unique else ""} RETURNING {DECIDED}
    """)


@cache
def _replacement() -> str:
    columns = _columns([name for name in FIELDS if name != "name"], PARAMETER, "'ready'")
    columns["arguments"] = """coalesce(regexp_replace(
        %(arguments)s::text, %(kept)s::text, substring(arguments, %(kept)s::text)
    ), %(arguments)s::text)"""
    return Prepared(f"""
        WITH twin AS MATERIALIZED (SELECT id {TWIN} FOR NO KEY UPDATE)
        UPDATE jobgroups_job SET ({", ".join(columns)}) = ({", ".join(columns.values())})
        WHERE id = (SELECT id FROM twin) RETURNING *
    """)


def _lock_twin(sql: str, values: dict[str, Any]) -> list[dict[str, Any]]:
    connection = database.connection()
    if connection.get_autocommit():
        return database.execute_named(sql, **values)
    # A job that is claimed just as it is found stays locked although it is not returned, and its
    # worker could not finish it until the caller commits.
    savepoint = connection.savepoint() or ""
    if not (rows := database.execute_named(sql, **values)):
        connection.savepoint_rollback(savepoint)
    connection.savepoint_commit(savepoint)
    return rows


def _lane_of(row: dict[str, Any]) -> Lane | None:
    """None with further limits, whose keys might not fit into a notification."""
    return None if row["further_limits"] else Lane.of_job(SimpleNamespace(**row))
