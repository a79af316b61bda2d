"""What becomes of the jobs of a process that is gone.

Nobody knows which job caused a crash, so a crash uses no attempt. A job that was there for two is
quarantined: it runs alone, in a process of its own. Only one that still crashes there fails.
"""

import logging
from collections.abc import Container
from datetime import timedelta

from django_jobgroups.exceptions import JobTimeout, WorkerCrashed
from django_jobgroups.store import database, workers
from django_jobgroups.store.claim import Claim, Interruption
from django_jobgroups.store.finish import Error, Setback
from django_jobgroups.store.wakeups import Topic, wake
from django_jobgroups.worker import outcomes
from django_jobgroups.worker.outcomes import Outcome, Plain

logger = logging.getLogger("django_jobgroups")

CRASHES_TO_QUARANTINE = 2
CRASHES_TO_FAIL = 5

# The supervisor must get back to its own heartbeat, however many machines were lost.
ORPHANS_AT_ONCE = 500


def recover(
    worker_id: int, *, crash: str | None, running: Container[int], timed_out: Container[int]
) -> None:
    """Release the jobs of a process whose supervisor saw it end."""

    def outcome_of(claim: Claim) -> Outcome:
        if claim.id in timed_out:
            return _after_timeout(claim)
        return _after_crash(claim, crash) if crash and claim.id in running else Plain.HAND_BACK

    workers.end_transactions_of(worker_id)
    with database.own_transaction():
        claims = workers.claims_of(worker_id)
        outcomes.record([(claim, outcome_of(claim)) for claim in claims])
        workers.unregister(worker_id)
    wake(Topic.UPKEEP)


def recover_orphans() -> int:
    """Release some jobs of workers that were reaped, and return their number."""
    workers.end_orphaned_transactions()
    with database.own_transaction():
        claims = workers.orphaned_claims(ORPHANS_AT_ONCE)
        outcomes.record([(claim, _after_crash(claim, "vanished")) for claim in claims])
    if claims:
        logger.warning("Recovered %d jobs from workers that vanished.", len(claims))
        wake(Topic.UPKEEP)
    return len(claims)


def _after_crash(claim: Claim, cause: str) -> Setback:
    crashes = claim.crashes + 1
    error = _error(WorkerCrashed, f"The process running the job {cause}; crash {crashes}.")
    if claim.interruption == Interruption.CRASHED:
        return _without_hooks(claim, error)
    is_guilty = crashes >= CRASHES_TO_FAIL
    return Setback(
        delay=timedelta(0),
        error=None if claim.interruption == Interruption.TIMED_OUT and not is_guilty else error,
        crashes=crashes,
        quarantined=crashes >= CRASHES_TO_QUARANTINE,
        interruption=Interruption.CRASHED if is_guilty else claim.interruption,
    )


def _after_timeout(claim: Claim) -> Setback:
    error = _error(JobTimeout, "The job ran past its timeout, and its process had to be ended.")
    if claim.interruption in (Interruption.TIMED_OUT, Interruption.CRASHED):
        return _without_hooks(claim, error)
    return Setback(delay=timedelta(0), error=error, interruption=Interruption.TIMED_OUT)


def _without_hooks(claim: Claim, error: Error) -> Setback:
    """Even the attempt that was only to run the error hooks did not come back."""
    logger.error("Job %d %r failed in its hooks. %s", claim.id, claim.name, error.traceback)
    return Setback(delay=None, error=error, uses_attempt=True)


def _error(kind: type[Exception], message: str) -> Error:
    return Error(f"{kind.__module__}.{kind.__name__}", message)
