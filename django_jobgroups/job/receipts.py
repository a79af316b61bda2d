"""Deciding between an atomic job's commit and whoever would take the job away or cancel it.

The job's transaction inserts a receipt for its claim. The others insert a void one first, under
the same key, so only one side can win. The completer then removes the job and its receipt, in a
batch with any other successes.
"""

from collections.abc import Sequence
from functools import cache

import psycopg
from django import db
from psycopg.sql import SQL, Identifier, quote

from django_jobgroups.db import database, encoding, errors
from django_jobgroups.db.local_settings import bounded
from django_jobgroups.db.refusals import halves
from django_jobgroups.db.sessions import RoleAndSearchPath, borrowing
from django_jobgroups.db.sql import NOW
from django_jobgroups.db.sweeps import Sweep
from django_jobgroups.job.rows import Claim, pairs

KEY = "jobgroups_receipt_pkey"

INSERT = """
    INSERT INTO jobgroups_receipt (job_id, claim, result) VALUES (%(id)s, %(token)s, %(result)s)
"""

# The same, to go with the COMMIT. The job's deferred triggers fire first, while its own role is
# still in force. Naming the schema costs less than borrowing the search path.
INSERT_LAST = SQL(
    "SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL role = {role}; "
    "SET LOCAL lock_timeout = {lock_timeout}; "
    "INSERT INTO {schema}.jobgroups_receipt (job_id, claim, result) VALUES "
)


def voiding(claims: str) -> str:
    """SQL that voids the claims unless they have committed, and returns which it is."""
    return f"""
        INSERT INTO jobgroups_receipt AS receipt (job_id, claim, voided_at)
        SELECT *, {NOW} FROM ({claims}) AS claimed
        ON CONFLICT (job_id, claim) DO UPDATE SET voided_at = receipt.voided_at
        RETURNING job_id, voided_at IS NULL AS has_committed
    """


VOID = voiding("SELECT * FROM unnest(%(ids)s::bigint[], %(tokens)s::integer[])")

TOKENS = "SELECT id, claim FROM jobgroups_job WHERE id = ANY (%(ids)s::bigint[])"

HAS_COMMITTED = "EXISTS (SELECT FROM jobgroups_receipt WHERE job_id = job.id AND voided_at IS NULL)"

# A void one has to outlast any process that still believes in the claim.
DROP_UNNEEDED = Sweep(
    purpose="delete the receipt of job",
    table="jobgroups_receipt",
    condition=f"""CASE
        WHEN voided_at IS NULL THEN (SELECT id FROM jobgroups_job WHERE id = job_id) IS NULL
        ELSE voided_at < {NOW} - interval '30 days' END""",
    order="job_id",
    key="job_id",
)


def write(
    claim: Claim, result: str | None, role_and_path: RoleAndSearchPath, *, commit: bool
) -> bool:
    """Write the receipt in the job's transaction. False if the claim is void."""
    result = result and encoding.escaped_json(result)
    try:
        if commit:
            value = "NULL" if result is None else quote(result, database.connection().connection)
            row = f"({claim.id:d}, {claim.token:d}, {value})"
            database.execute_and_commit(_insert_last(role_and_path) + row)
        else:
            values = {"id": claim.id, "token": claim.token, "result": result}
            database.execute(INSERT, borrowing(role_and_path), **values)
    except db.IntegrityError as error:
        cause = error.__cause__
        if not (isinstance(cause, psycopg.Error) and cause.diag.constraint_name == KEY):
            raise
        return False
    return True


@cache
def _insert_last(role_and_path: RoleAndSearchPath) -> str:
    return INSERT_LAST.format(
        schema=Identifier(role_and_path.schema), **borrowing(role_and_path)
    ).as_string()


def void_unless_committed(claims: Sequence[Claim]) -> dict[int, bool]:
    """Whether each has committed. One whose commit is still pending is left out."""
    try:
        rows = database.execute(VOID, {**bounded(), "lock_timeout": "20"}, **pairs(claims))
    except db.OperationalError as error:
        if not errors.is_lock_timeout(error):
            raise
        parts = map(void_unless_committed, halves(claims) if len(claims) > 1 else ())
        return {job_id: answer for part in parts for job_id, answer in part.items()}
    return dict(rows)


def final_token(claims: Sequence[Claim]) -> dict[int, int | None]:
    """The token in each job's row once its work is over, or None if the job is done."""
    has_committed = void_unless_committed(claims)
    tokens: dict[int, int] = dict(database.execute(TOKENS, bounded(), **pairs(claims)))
    return {job_id: None if done else tokens.get(job_id) for job_id, done in has_committed.items()}
