"""Proving that workers with nothing to do write nothing, however much work is kept waiting."""

import time
from collections.abc import Callable
from datetime import timedelta

from django.db import connection, transaction

from django_jobgroups import Limit
from django_jobgroups.models import JobGroup, JobRecord
from tests.chaos.jobs import Probe

NAME = "kept waiting"
GROUPS = 50
# Longer than the round of any chore but pruning, which ends once it has nothing left to prune.
QUIET_SECONDS = 6
GIVE_UP_SECONDS = 60

# A row's xmax shows even a lock. Only the workers' heartbeats are left out.
TABLES = "SELECT tablename FROM pg_tables WHERE tablename ~ '^jobgroups_' AND tablename !~ 'worker'"
VERSIONS = "SELECT count(*), sum(xmin::text::bigint), sum(xmax::text::bigint) FROM {}"

CLEAR = """
    SET LOCAL session_replication_role = replica;
    DELETE FROM jobgroups_job WHERE limit_key ~ '^waiting:';
    WITH gone AS (DELETE FROM jobgroups_group WHERE name = '{}' RETURNING id)
    DELETE FROM jobgroups_ledger WHERE group_id IN (SELECT id FROM gone)
"""


def restless_tables(tend: Callable[[], None]) -> list[str]:
    """The tables that go on changing. There should be none."""
    _keep_work_waiting()
    give_up_at, versions = time.monotonic() + GIVE_UP_SECONDS, _versions()
    while True:
        quiet_at = time.monotonic() + QUIET_SECONDS
        while time.monotonic() < quiet_at:
            tend()
            time.sleep(0.1)
        earlier, versions = versions, _versions()
        changed = [table for table in versions if versions[table] != earlier[table]]
        if not changed or time.monotonic() > give_up_at:
            with transaction.atomic(), connection.cursor() as cursor:
                cursor.execute(CLEAR.format(NAME))
            return changed


@transaction.atomic
def _keep_work_waiting() -> None:
    failed, later = (Limit(f"waiting:{key}", ordered=True) for key in ("failed", "later"))
    full = Limit("waiting:full", concurrency=1)
    for limit, state in ((failed, "failed"), (full, "running")):
        JobRecord.objects.filter(pk=Probe().enqueue(limit=limit).pk).update(state=state)
    Probe().enqueue(limit=later, run_after=timedelta(hours=1))
    for number in range(GROUPS):
        with JobGroup.objects.open(name=NAME, max_concurrency=2) as group:
            for limits in ([failed], [later], [Limit(f"waiting:{number}"), full]):
                group.enqueue(Probe(), limit=limits)


def _versions() -> dict[str, object]:
    with connection.cursor() as cursor:
        tables = [table for (table,) in cursor.execute(TABLES).fetchall()]
        return {table: cursor.execute(VERSIONS.format(table)).fetchone() for table in tables}
