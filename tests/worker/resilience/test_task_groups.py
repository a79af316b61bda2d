"""An exception keeps its meaning when an asyncio.TaskGroup wraps it."""

import asyncio
from datetime import timedelta

import pytest
from asgiref.sync import sync_to_async

from django_jobgroups import PermanentError, Snooze, current_job
from django_jobgroups.models import JobRecord
from django_jobgroups.testing import drain
from tests.support.internals import database
from tests.support.marks import mark, marks, wait_for
from tests.support.servers import query
from tests.testapp.models import notes
from tests.worker.resilience.jobs import Watched


class Together(Watched):
    raising: list[str]

    class Meta:
        max_attempts = 2

    def retry_delay(self, attempt):
        return timedelta(1)

    async def perform(self):
        async def one(name):
            if name == "stop":
                mark("waiting")
                while True:
                    await current_job().araise_if_stopping()
            raise {"snooze": Snooze(timedelta(1)), "permanent": PermanentError()}.get(name, OSError)

        async with asyncio.TaskGroup() as tasks:
            for name in self.raising:
                tasks.create_task(one(name))


@pytest.mark.parametrize(
    ("raising", "expected"),
    [
        (["snooze", "snooze"], ("scheduled", 0)),
        (["snooze", "error"], ("scheduled", 1)),
        (["error", "permanent"], ("failed", 1)),
    ],
)
def test_what_a_task_group_wraps_keeps_its_meaning(db, raising, expected):
    Together(label="", raising=raising).enqueue()
    drain(raise_errors=False)
    assert JobRecord.objects.values_list("state", "attempts").get() == expected


def test_a_hand_back_in_a_task_group_uses_no_attempt(jobworker):
    Together(label="", raising=["stop", "stop"]).enqueue()
    worker = jobworker()
    wait_for("waiting")
    assert worker.stop() == 0
    assert JobRecord.objects.values_list("state", "attempts").get() == ("ready", 0)


class UnluckyInATask(Watched):
    async def perform(self):
        mark(self.label)
        async with asyncio.TaskGroup() as tasks:
            if len(marks(self.label)) == 1:
                tasks.create_task(sync_to_async(self.work)())

    def work(self):
        match self.label:
            case "connection":
                query("SELECT pg_terminate_backend(pg_backend_pid())")
            case "conflict":
                database.execute("DO 'BEGIN RAISE deadlock_detected; END'")
            case "claim":
                query("UPDATE jobgroups_job SET claim = claim + 1, state = 'ready'")
                current_job().save_checkpoint(1)


@pytest.mark.parametrize("lost", ["connection", "conflict", "claim"])
def test_a_loss_in_a_task_group_is_no_error_of_the_jobs(jobworker, lost):
    UnluckyInATask(label=lost).enqueue()
    assert jobworker("--burst").wait() == 0
    assert (notes(), len(marks(lost)), JobRecord.objects.count()) == ([], 2, 0)
