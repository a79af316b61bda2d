import logging

import pytest

from django_jobgroups import Job, current_job
from django_jobgroups.models import JobGroup
from django_jobgroups.testing import drain
from tests.reports.manual import code_in

logger = logging.getLogger("shop")
pytestmark = pytest.mark.django_db


class Chatty(Job):
    def perform(self):
        logger.warning("working", extra={"job_id": "the project's own"})
        if current_job().attempt == 1:
            raise ValueError


class AsyncChatty(Job):
    async def perform(self):
        logger.warning("working")


def tags(record):
    names = ("job_id", "job_name", "attempt", "group_id")
    return tuple(getattr(record, f"jobgroups_{name}") for name in names)


def test_records_inside_a_job_name_it_and_others_do_not(caplog):
    with JobGroup.objects.open() as group:
        member = group.enqueue(Chatty())
    loner = AsyncChatty().enqueue(priority=1)
    drain(raise_errors=False, include_scheduled=True)
    logger.warning("afterwards")

    assert [tags(record) for record in caplog.records if record.name == "shop"] == [
        (loner.pk, loner.name, 1, None),
        (member.pk, member.name, 1, group.pk),
        (member.pk, member.name, 2, group.pk),
        (None, None, None, None),
    ]
    [workers_own] = [record for record in caplog.records if record.exc_info]
    assert tags(workers_own) == (member.pk, member.name, 1, group.pk)


def test_the_manuals_logging_setting_works_on_a_worker(jobworker):
    exec(code_in("Log records"), settings := {})
    job = AsyncChatty().enqueue()
    worker = jobworker("--burst", settings={"LOGGING": settings["LOGGING"]})
    assert worker.wait() == 0
    assert f"WARNING job={job.pk} shop: working" in worker.output
    assert "INFO job=None django_jobgroups: Started" in worker.output
    assert "Logging error" not in worker.output
