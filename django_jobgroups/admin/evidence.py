"""What a question showed, in a signed value that its form carries, and what has changed since.

A row's ``xmin`` names the transaction that wrote it. So a short list of the transactions that a
look could not see tells, for any number of jobs, which are still as they were then.
"""

from collections.abc import Collection, Sequence
from itertools import accumulate, pairwise
from typing import Self

import msgspec
import psycopg
from django import db
from django.core import signing

from django_jobgroups.db import database
from django_jobgroups.db.sql import Query, array, bind
from django_jobgroups.groups import changes

ID_FIELDS = ("chosen_ids", "ending_groups", "related_rows")

MAX_UNSEEN = 200
TRANSACTIONS_LOOKED_AT = 20_000
# Below the default deadlock_timeout, so that in a deadlock this side gives way, and not a job.
LOCK_MILLISECONDS = 750
LOCKS_PER_MILLISECOND = 20


class Extent(msgspec.Struct, kw_only=True):
    """What an action would reach. Jobs are only counted, since there may be millions."""

    chosen_ids: set[int] = set()
    # Those that are cancelled or deleted, later stages included.
    ending_groups: set[int] = set()
    related_rows: set[int] = set()
    counts: dict[str, int] = {}

    def covers(self, now: "Extent") -> bool:
        """Whether nothing has grown."""
        return (
            now.chosen_ids <= self.chosen_ids
            and now.ending_groups <= self.ending_groups
            and now.related_rows <= self.related_rows
            and all(count <= self.counts.get(name, 0) for name, count in now.counts.items())
        )


class Evidence(msgspec.Struct, kw_only=True):
    extent: Extent
    newest_id: int
    unseen_transactions: list[int]
    offers_waiver: bool

    def sign(self, salt: str) -> str:
        data = msgspec.to_builtins(self)
        for name in ID_FIELDS:
            data["extent"][name] = _gaps(data["extent"][name])
        return signing.dumps(data, salt=salt, compress=True)

    @classmethod
    def load(cls, signed: str, salt: str) -> Self | None:
        """The evidence, or None if it is missing, damaged, or from another question or version."""
        try:
            evidence = msgspec.convert(data := signing.loads(signed, salt=salt), cls)
        except (signing.BadSignature, msgspec.ValidationError):
            return None
        for name in ID_FIELDS:
            setattr(evidence.extent, name, set(accumulate(data["extent"].get(name, ()))))
        return evidence


def _gaps(ids: Collection[int]) -> list[int]:
    """The gaps between the sorted ids, which compress far better than the ids."""
    return [later - earlier for earlier, later in pairwise([0, *sorted(ids)])]


# A snapshot lists no savepoints, and these write under ids of their own.
UNSEEN = """
    WITH bounds (first, next) AS (
        SELECT pg_snapshot_xmin(s)::text::bigint, pg_snapshot_xmax(s)::text::bigint
        FROM pg_current_snapshot() AS s
    )
    SELECT id FROM bounds, generate_series(greatest(first, next - %(recent)s), next - 1) AS id
    WHERE pg_xact_status(id::text::xid8) = 'in progress'
    UNION SELECT pg_snapshot_xip(pg_current_snapshot())::text::bigint
    UNION SELECT next FROM bounds
    ORDER BY 1 LIMIT %(limit)s
"""

# xmin has 32 bits and wraps around. Counted on from the first unseen id, an older one lands in
# the future.
WRITER = "(%(first)s + ((xmin::text::bigint - %(first)s) & 4294967295))"

# A visible row whose writer is in progress is the caller's own.
WRITTEN_SINCE = f"""(
    CASE WHEN {WRITER} >= (SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint) THEN false
         WHEN {WRITER} < %(last)s AND {WRITER} <> ALL (%(unseen)s::bigint[]) THEN false
         ELSE pg_xact_status({WRITER}::text::xid8) IS DISTINCT FROM 'in progress' END
)"""


LOCK_GROUPS = """
    SELECT count(*) FROM (
        SELECT FROM jobgroups_group WHERE id = ANY (%(ids)s::bigint[]) ORDER BY id FOR UPDATE
    ) AS locked
"""


def unseen_transactions() -> list[int]:
    """The transactions that have not ended. The last id stands for all later ones too."""
    rows = database.execute(UNSEEN, recent=TRANSACTIONS_LOOKED_AT, limit=MAX_UNSEEN)
    return [transaction_id for (transaction_id,) in rows]


def written_since(unseen: Sequence[int]) -> Query:
    """A condition on a row: one of these transactions, or a later one, has written it."""
    return bind(WRITTEN_SINCE, {"first": unseen[0], "last": unseen[-1], "unseen": array(unseen)})


def lock_jobs(selection: Query) -> None:
    """Keep the jobs in a query for ids as they are, until this transaction ends."""
    database.execute(
        "SELECT count(*) FROM (%(selection)s FOR UPDATE) AS locked", selection=selection
    )


def try_lock_groups(group_ids: Collection[int]) -> bool:
    """Keep members, stages and related rows from being added. False if others go on adding."""
    # Those who add can overtake a waiting lock for ever, which lock_timeout would not notice.
    milliseconds = LOCK_MILLISECONDS + len(group_ids) // LOCKS_PER_MILLISECOND
    try:
        with database.own_transaction({"statement_timeout": str(milliseconds)}):
            changes.lock_for_deletion(group_ids)
            database.execute(LOCK_GROUPS, ids=array(group_ids))
    except db.OperationalError as error:
        gave_up = psycopg.errors.QueryCanceled, psycopg.errors.LockNotAvailable
        if isinstance(error.__cause__, (*gave_up, psycopg.errors.DeadlockDetected)):
            return False
        raise
    return True
