"""Log records that say which job made them, and do not show its secrets."""

import logging
from contextlib import suppress
from functools import cache
from typing import Any

from django_jobgroups.job.context import current_secrets, running_job
from django_jobgroups.masking.errors import masked_error
from django_jobgroups.reports import sentry

# Django logs the errors of tasks, of robust receivers and of robust on_commit callbacks itself.
MASKED_IN_JOBS = {"django.tasks", "django_tasks", "django.dispatch", "django.db.backends.base"}


@cache
def install() -> None:
    """Give every record four attributes, which are None outside a job.

    They have a prefix because ``extra={"job_id": ...}`` raises if the record has that name.
    """
    make_record = logging.getLogRecordFactory()

    def make_record_with_job(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record, job = make_record(*args, **kwargs), running_job.get()
        vars(record).update(
            jobgroups_job_id=job and job.id,
            jobgroups_job_name=job and job.name,
            jobgroups_attempt=job and job.attempt,
            jobgroups_group_id=job and job.group_id,
        )
        if record.name == "django_jobgroups" or (
            job and record.exc_info and record.name in MASKED_IN_JOBS
        ):
            _mask(record)
        return record

    logging.setLogRecordFactory(make_record_with_job)


def _mask(record: logging.LogRecord) -> None:
    sentry.install()  # It may have been imported since the worker started.
    secrets = current_secrets()
    with suppress(Exception):  # A message that cannot be formatted is the handler's to report.
        message = record.getMessage()
        if (masked := secrets.mask(message)) != message:
            record.msg, record.args = masked, ()
    # Setting exc_text would not do: many formatters and handlers read the exception itself.
    if isinstance(record.exc_info, tuple) and record.exc_info[1] is not None:
        kind, error, traceback = record.exc_info
        record.exc_info = kind, masked_error(error, secrets), traceback
