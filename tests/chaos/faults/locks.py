"""An application's transaction that keeps rows of jobs and groups locked."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import timedelta
from threading import Event

from django import db
from django.db import transaction

from django_jobgroups.models import JobGroup, JobRecord
from tests.chaos import journal
from tests.chaos.faults.steps import Scene, Steps, start_lingering, until
from tests.chaos.fleet import SHARED_QUEUES, Worker
from tests.chaos.jobs import Keyed, Linger


def lock_rows(scene: Scene, worker: Worker) -> Steps:
    """It lasts until every worker has worked beside it, so its end cannot cure a stall in time."""
    # On every worker, since a second process would hide the stall of the first.
    job_ids = yield from start_lingering(*scene.fleet.workers)
    has_locked, may_commit = Event(), Event()
    with ThreadPoolExecutor() as threads:
        holder = threads.submit(_hold_locks, worker.own_queue, job_ids, has_locked, may_commit)
        try:
            yield from until("rows are locked", lambda: has_locked.is_set() or holder.done())
            for job_id in job_ids:
                Linger.release_file(job_id).touch()  # Now its outcome meets the lock.
            yield scene.dice.uniform(1.5, 3)
            now = time.monotonic()
            yield from until("all work beside locks", lambda: scene.fleet.has_worked_since(now))
        finally:
            may_commit.set()
    holder.result()


def _hold_locks(queue: str, job_ids: list[int], has_locked: Event, may_commit: Event) -> None:
    with closing(db.connection), suppress(db.OperationalError, db.InterfaceError):
        # One job comes due under its lock, and the others are locked just as they are claimed.
        delays = {f"{job_ids[0]}-{n}": timedelta(seconds=0 if n else 0.5) for n in range(5)}
        for key, delay in delays.items():
            Keyed().enqueue(queue=queue, unique_key=key, run_after=delay)
        with transaction.atomic():
            for key in delays:
                Keyed().enqueue(queue=queue, unique_key=key)
            for row in (rows := _pick_rows(job_ids)):
                row.save()
            journal.note("locks", text=", ".join(map(str, rows)))
            has_locked.set()
            may_commit.wait()


def _pick_rows(job_ids: list[int]) -> list[JobRecord | JobGroup]:
    """They are locked as they are picked, since save() raises if its row has gone."""
    jobs = JobRecord.objects.select_for_update(no_key=True, skip_locked=True)
    groups = JobGroup.objects.select_for_update(no_key=True, skip_locked=True)
    members = jobs.filter(queue__in=SHARED_QUEUES)
    return [
        *jobs.filter(pk__in=job_ids),
        # Only one: an atomic job deletes its own row, so it keeps its thread until the commit.
        *members.filter(state="running")[:1],
        *members.filter(state="ready")[:3],
        *members.filter(state="held")[:1],
        # The faults' thread changes its own groups, and must not wait for this one.
        *groups.filter(finished_at=None).exclude(name="fault")[:2],
    ]
