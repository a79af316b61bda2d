"""Groups in the conditions that an operator meets."""

from datetime import timedelta
from typing import Any

from django.db.models.functions import Now

from django_jobgroups import Job
from django_jobgroups.models import JobGroup, JobRecord, Worker
from django_jobgroups.testing import drain
from tests.support.internals import statements, surveys
from tests.testapp.jobs import Noop
from tests.testapp.models import notes


class Raise(Job):
    """Fails with a KeyError or a ValueError, until the test notes "mended"."""

    message: str = "bad row"
    lookup: bool = False
    extra: Any = None

    class Meta:
        max_attempts = 1

    def perform(self):
        if not notes("mended"):
            raise (KeyError if self.lookup else ValueError)(self.message)


def group_of(*jobs, name="Products", queue=None, run_after=None, **options):
    with JobGroup.objects.open(name=name, **options) as group:
        group.enqueue_many(jobs, queue=queue, run_after=run_after)
    return group


def noops(count):
    return [Noop()] * count


def drained(*jobs, **options):
    group = group_of(*jobs, **options)
    drain(raise_errors=False)
    group.refresh_from_db()
    return group


def failed_job(**fields):
    record = Raise(**fields).enqueue()
    drain(raise_errors=False)
    return JobRecord.objects.get(pk=record.pk)


def register_worker(*queues, host="host-a", alive=True):
    """A worker's row with no process behind it, so that nothing moves."""
    expires_at = Now() + timedelta(hours=1 if alive else -1)
    return Worker.objects.create(
        host=host, pid=4321, queues=queues, threads=4, expires_at=expires_at
    ).pk


def start_jobs(count, worker_id, queue="default"):
    lane = surveys.survey([queue], quarantined=False)[0]
    return statements.claim([(lane, count)], worker_id, quarantined=False)
