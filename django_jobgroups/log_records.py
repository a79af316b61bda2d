"""Log records that say which job made them."""

import logging
from functools import cache
from typing import Any

from django_jobgroups.context import running_job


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
        return record

    logging.setLogRecordFactory(make_record_with_job)
