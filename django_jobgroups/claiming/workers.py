"""Worker processes' rows: heartbeats, and finding what the dead have left behind."""

from collections.abc import Collection, Sequence
from itertools import starmap

from django.db import models
from django.db.models.functions import Now
from django.utils.translation import gettext_lazy as _

from django_jobgroups.conf import conf
from django_jobgroups.db import database
from django_jobgroups.db.local_settings import bounded
from django_jobgroups.db.models import Table
from django_jobgroups.db.refusals import refused_among
from django_jobgroups.db.sql import NOW, array, as_json
from django_jobgroups.job.rows import Claim, claim_columns
from django_jobgroups.utils.logs import logger

# A process's transactions carry this name and its id, so that others can end them. The table's oid
# tells them from those of another project's workers in the same database.
NAME_PREFIX = "'jobworker ' || 'jobgroups_worker'::regclass::oid || ':'"

# A backend outlives a vanished machine by hours, with all its locks. A transaction that began
# after this one may belong to a worker whose row is not visible yet. Only the role that logged in
# may end its like, and it may have no right to the tables. Each wait for a backend's end takes a
# tenth of a second, so all are told before any is waited for.
NOTE_LIVE_WORKERS = f"""
    SELECT set_config('jobgroups.prefix', {NAME_PREFIX}, true), set_config('jobgroups.live', ARRAY (
        SELECT {NAME_PREFIX} || id FROM jobgroups_worker WHERE id IS DISTINCT FROM %(departed_id)s
    )::text, true)
"""
AS_LOGIN_ROLE = "SET LOCAL ROLE NONE"
END_ABANDONED_TRANSACTIONS = """
    WITH abandoned AS MATERIALIZED (
        SELECT pid FROM pg_stat_activity
        WHERE datname = current_database() AND xact_start < now()
          AND starts_with(application_name, current_setting('jobgroups.prefix'))
          AND application_name <> ALL (current_setting('jobgroups.live')::text[])
          AND pg_has_role(usesysid, 'USAGE')
    ),
    told AS (SELECT array_agg(pid) AS pids FROM abandoned WHERE pg_terminate_backend(pid))
    SELECT pg_terminate_backend(unnest(pids), 200) FROM told
"""

MAY_END_TRANSACTIONS = """
    SELECT has_table_privilege(session_user, 'pg_stat_activity', 'SELECT')
       AND has_function_privilege(session_user, 'pg_stat_get_activity(integer)', 'EXECUTE')
       AND has_function_privilege(session_user, 'pg_terminate_backend(integer, bigint)', 'EXECUTE')
"""

CLAIMS = f"SELECT {claim_columns(inline_bytes=0)} FROM jobgroups_job AS job WHERE state = 'running'"

CLAIMS_OF_WORKER = f"{CLAIMS} AND worker_id = %(id)s"

# A job with no worker id is being run by testing.drain(). The lock only passes over locked rows.
ORPHANED_CLAIMS = f"""
    {CLAIMS} AND worker_id IS NOT NULL
    AND (SELECT id FROM jobgroups_worker WHERE id = job.worker_id) IS NULL
    LIMIT %(limit)s FOR UPDATE SKIP LOCKED
"""


def register(host: str, pid: int, queues: Sequence[str], threads: int) -> tuple[int, str]:
    """Return the id of the new row, and the name that the process's transactions are to carry."""
    [row] = database.execute(
        f"""INSERT INTO jobgroups_worker (host, pid, queues, threads, expires_at)
            VALUES (%(host)s, %(pid)s, %(queues)s, %(threads)s, {NOW} + %(timeout)s)
            RETURNING id, {NAME_PREFIX} || id""",
        bounded(),
        host=host,
        pid=pid,
        queues=as_json(queues),
        threads=threads,
        timeout=conf().worker_timeout,
    )
    return row[0], row[1]


def beat(worker_ids: Collection[int]) -> set[int]:
    """Renew the workers' leases, and return those that had not been reaped."""
    rows = database.execute(
        f"""UPDATE jobgroups_worker SET heartbeat_at = {NOW}, expires_at = {NOW} + %(timeout)s
            WHERE id = ANY (%(ids)s::bigint[]) RETURNING id""",
        bounded(),
        ids=array(worker_ids),
        timeout=conf().worker_timeout,
    )
    return {worker_id for (worker_id,) in rows}


def unregister(worker_id: int) -> None:
    _delete([worker_id], "true")


def reap_expired() -> list[tuple[int, str]]:
    """Return the id and the host of each."""
    has_expired = f"expires_at < {NOW}"
    rows = database.execute(f"SELECT id FROM jobgroups_worker WHERE {has_expired}", bounded())
    return _delete([worker_id for (worker_id,) in rows], has_expired) if rows else []


def _delete(worker_ids: Sequence[int], condition: str) -> list[tuple[int, str]]:
    sql = f"""
        DELETE FROM jobgroups_worker WHERE id = ANY (ARRAY (
            SELECT id FROM jobgroups_worker WHERE id = ANY (%(ids)s::bigint[]) AND {condition}
            FOR UPDATE SKIP LOCKED
        ))
        RETURNING id, host
    """
    deleted: list[tuple[int, str]] = []
    for worker_id, error in refused_among(
        worker_ids, lambda ids: deleted.extend(database.execute(sql, bounded(), ids=array(ids)))
    ):
        logger.error("Could not delete the row of worker %d, which is gone: %s", worker_id, error)
    return deleted


def may_end_transactions() -> bool:
    return bool(database.execute(MAY_END_TRANSACTIONS, bounded())[0][0])


def end_abandoned_transactions(departed_id: int | None) -> None:
    """End the transactions of the departed worker, and of all workers that have no row."""
    statements = [NOTE_LIVE_WORKERS, AS_LOGIN_ROLE, END_ABANDONED_TRANSACTIONS]
    database.execute_all(statements, bounded(), departed_id=departed_id)


def claims_of(worker_id: int) -> list[Claim]:
    return list(starmap(Claim, database.execute(CLAIMS_OF_WORKER, bounded(), id=worker_id)))


def orphaned_claims(at_most: int) -> list[Claim]:
    return list(starmap(Claim, database.execute(ORPHANED_CLAIMS, bounded(), limit=at_most)))


def siblings_are_busy(worker_id: int) -> bool:
    """Whether any process of this worker's supervisor has claimed a job."""
    return _any_job_claimed_by(
        "(host, pid) = (SELECT host, pid FROM jobgroups_worker WHERE id = %(id)s)"
        f" AND expires_at >= {NOW}",
        id=worker_id,
    )


def expired_have_jobs(queues: Sequence[str]) -> bool:
    return _any_job_claimed_by(f"expires_at < {NOW}", queues)


def _any_job_claimed_by(workers: str, queues: Sequence[str] = (), **parameters: object) -> bool:
    sql = f"""
        WITH claimant AS MATERIALIZED (SELECT id FROM jobgroups_worker WHERE {workers})
        SELECT FROM jobgroups_job
        WHERE EXISTS (SELECT FROM claimant) AND state = 'running'
          AND worker_id = ANY (ARRAY (SELECT id FROM claimant))
          AND (%(queues)s::text[] = '{{}}' OR queue = ANY (%(queues)s::text[]))
        LIMIT 1
    """
    return bool(database.execute(sql, bounded(), queues=list(queues), **parameters))


class Worker(Table):
    """One worker process. Its supervisor renews the row; once it is gone, its jobs are orphans."""

    host = models.TextField()
    pid = models.IntegerField(help_text="The supervisor's process id.")
    queues = models.JSONField(help_text="Empty for all queues.")
    threads = models.IntegerField()
    started_at = models.DateTimeField(db_default=Now())
    heartbeat_at = models.DateTimeField(db_default=Now())
    expires_at = models.DateTimeField()

    class Meta(Table.Meta):
        db_table = "jobgroups_worker"
        verbose_name = _("worker")
        verbose_name_plural = _("queues and workers")  # The admin's overview goes by this name.
