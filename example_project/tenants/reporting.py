"""Report every job's errors, with the tenant. This is where an error tracker would be called."""

import logging
from typing import Any

from django.dispatch import receiver

from django_jobgroups import Job, JobContext, signals
from example_project.tenants.jobs import MultitenantJob

logger = logging.getLogger(__name__)


@receiver(signals.job_errored)
def report_job_error(
    job: Job | None, context: JobContext, error: BaseException, **kwargs: Any
) -> None:
    owner = job.organization.name if isinstance(job, MultitenantJob) else None
    logger.error(
        "%s (organization %r, attempt %d): %r", context.name, owner, context.attempt, error
    )
