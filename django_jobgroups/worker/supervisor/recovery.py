"""Noticing that a process is gone, by heartbeats, and releasing its jobs."""

import time
from collections.abc import Callable, Collection, Container, Mapping
from functools import cache

import psycopg
from django import db

from django_jobgroups.claiming import workers
from django_jobgroups.claiming.wakeups import Topic, wake
from django_jobgroups.conf import conf
from django_jobgroups.db import errors
from django_jobgroups.execution import retry_policy
from django_jobgroups.execution.completer import complete
from django_jobgroups.execution.outcomes import Committed, Outcome, Released
from django_jobgroups.history.recording import process_name
from django_jobgroups.job import progress, receipts
from django_jobgroups.job.rows import Claim
from django_jobgroups.utils.formatting import some_of
from django_jobgroups.utils.logs import logger

# The supervisor must get back to its own heartbeat, however many machines were lost.
ORPHANS_AT_ONCE = 500


class Heartbeat:
    """A supervisor's standing with the database: its leases, and its right to reap others."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.reaped_hosts: dict[int, str] = {}  # By the ids of the workers that were last reaped.
        self._clock = clock
        self._timeout = conf().worker_timeout.total_seconds()
        self._last_at = self._unbroken_since = -float("inf")

    def is_due(self) -> bool:
        return self._clock() >= self._last_at + self._timeout / 6

    def is_steady(self) -> bool:
        return self._clock() < self._last_at + self._timeout / 2

    def may_judge_others(self) -> bool:
        """Whether to reap. After an outage all look dead, until they have had time to come back."""
        return self.is_steady() and self._last_at - self._unbroken_since >= self._timeout

    def mark_broken(self) -> None:
        self._last_at = -float("inf")

    def beat(self, worker_ids: Collection[int]) -> set[int]:
        """Renew these workers' leases and reap other workers. Return ours that were reaped."""
        alive = workers.beat(worker_ids)
        now = self._clock()
        if not self.is_steady():
            self._unbroken_since = now
        self._last_at = now
        if self.may_judge_others():
            reaped = dict(workers.reap_expired())
            self.reaped_hosts = reaped or self.reaped_hosts
            for worker_id, host in reaped.items():
                logger.warning("Worker %d on %r has stopped answering.", worker_id, host)
        return set(worker_ids) - alive


def recover(
    worker_id: int,
    pid: int,
    *,
    crash: str | None,
    running: Container[int],
    timed_out: Container[int],
) -> None:
    """Release the jobs of a process whose supervisor saw it end. Locked ones become orphans."""

    def outcome_of(claim: Claim) -> Outcome:
        if claim.id in timed_out:
            return retry_policy.after_fatal_timeout(claim)
        if crash and claim.id in running:
            return retry_policy.after_crash(claim, crash, claim.id in further_on)
        return Released(has_started=True, is_certain=claim.id in running)

    _end_abandoned_transactions(worker_id)
    claims = workers.claims_of(worker_id)
    cut_short = [claim.id for claim in claims if claim.id in running and claim.id not in timed_out]
    if cut_short and not crash:
        logger.info("Interrupted, as their process has ended: jobs %s.", some_of(cut_short))
    further_on = progress.note_crash([claim for claim in claims if crash and claim.id in running])
    for claim in claims:
        claim.notes.process = process_name(pid)
    _take_away(claims, outcome_of)
    workers.unregister(worker_id)
    wake(Topic.MAINTENANCE)


def recover_orphans(hosts: Mapping[int, str]) -> int:
    """Release some jobs of workers that were reaped, and return their number."""
    _end_abandoned_transactions()
    claims = workers.orphaned_claims(ORPHANS_AT_ONCE)
    for claim in claims:  # Its process id has gone with its supervisor.
        claim.notes.process = (
            f"{hosts.get(claim.worker_id or 0, '')} worker {claim.worker_id}".strip()
        )
    further_on = progress.note_crash(claims)

    def outcome_of(claim: Claim) -> Outcome:
        return retry_policy.after_crash(claim, "vanished", claim.id in further_on)

    if count := _take_away(claims, outcome_of):
        logger.warning("Recovered %d jobs from workers that vanished.", count)
        wake(Topic.MAINTENANCE)
    return count


def _take_away(claims: list[Claim], outcome_of: Callable[[Claim], Outcome]) -> int:
    """An atomic job that has committed has succeeded, whatever became of its process."""
    has_committed = receipts.void_unless_committed(claims) if claims else {}
    return complete(
        (claim, Committed() if has_committed[claim.id] else outcome_of(claim))
        for claim in claims
        if claim.id in has_committed
    )


def _end_abandoned_transactions(departed_id: int | None = None) -> None:
    if not _may_end_transactions():
        return
    try:
        workers.end_abandoned_transactions(departed_id)
    except db.ProgrammingError as error:
        # A superuser's backend, say.
        if errors.sqlstate(error) != psycopg.errors.InsufficientPrivilege.sqlstate:
            raise
        logger.warning("Could not end a transaction of a worker that is gone: %s", error)


@cache
def _may_end_transactions() -> bool:
    if not (is_allowed := workers.may_end_transactions()):
        logger.warning(
            "This role may not use pg_stat_activity and pg_terminate_backend, so the transactions "
            "of a worker that vanishes stay open until the server ends them."
        )
    return is_allowed
