"""Cancelling, progress and checkpoints on real workers."""

import asyncio
import os
import signal
import subprocess
from contextlib import suppress

import pytest
from asgiref.sync import sync_to_async
from django.db import transaction

from django_jobgroups import Job, current_job, hooks
from django_jobgroups.models import JobGroup, JobProgress, JobRecord
from tests.support.marks import mark, marks, wait_for
from tests.support.queue import counts
from tests.support.servers import query
from tests.support.waiting import eventually
from tests.testapp.jobs import Note
from tests.testapp.models import note, notes


class Endless(Job):
    def on_error(self, error):
        mark("error")

    def on_after(self):
        note(f"after {type(self).__name__}")

    def perform(self):
        mark("started")
        try:
            while True:
                with suppress(Exception):
                    self.step()
        finally:
            note(f"cleaned up {type(self).__name__}")


class InLongQuery(Endless):
    def step(self):
        with transaction.atomic():
            query("SELECT pg_sleep(1000)")


class InQuickQueries(Endless):
    def step(self):
        query("SELECT 1")
        sum(range(100_000))


class Asking(Endless):
    def step(self):
        current_job().raise_if_stopping()
        sum(range(100_000))


class Atomic(Asking):
    class Meta:
        atomic = True

    def perform(self):
        note("wrote")
        current_job().save_checkpoint(1)
        super().perform()


class InProgram(Endless):
    def perform(self):
        mark("started")
        subprocess.run(["sleep", "1000"], check=False)


class Awaiting(Endless):
    async def perform(self):
        mark("started")
        await asyncio.Event().wait()


class AwaitingAQuery(Endless):
    async def perform(self):
        mark("started")
        await sync_to_async(query)("SELECT pg_sleep(1000)")


class AwaitingOnAThread(Awaiting):
    @hooks.before_job_attempt
    def take_a_thread(self):
        pass


KINDS = [
    InLongQuery,
    InQuickQueries,
    Asking,
    Atomic,
    InProgram,
    Awaiting,
    AwaitingAQuery,
    AwaitingOnAThread,
]


@pytest.mark.parametrize("through", ["records", "group"])
def test_running_jobs_stop_and_their_process_goes_on(jobworker, through):
    with JobGroup.objects.open() as root, JobGroup.objects.open(parent=root) as child:
        child.enqueue_many(kind() for kind in KINDS)
    worker = jobworker("--threads", 6)
    wait_for("started", times=len(KINDS))

    if through == "records":
        assert child.members().cancel() == len(KINDS)
    else:
        assert [root.cancel(), root.cancel(interrupt=True), root.cancel()][::2] == [True, False]

    assert root.wait(40)
    assert counts(root) == (len(KINDS), 0, 0, len(KINDS), 0)
    assert sorted(notes("after")) == sorted(f"after {kind.__name__}" for kind in KINDS)
    assert sorted(notes("cleaned")) == sorted(f"cleaned up {kind.__name__}" for kind in KINDS[:3])
    assert (notes("wrote"), marks("error"), len(marks("started"))) == ([], [], len(KINDS))
    assert [process.pid for process in worker.children()] == marks("started")[:1]


def test_an_ungrouped_job_hears_of_its_cancel(jobworker):
    record = Asking().enqueue()
    jobworker()
    wait_for("started")
    assert record.cancel()
    eventually(lambda: not JobRecord.objects.exists())


class Reporting(Job):
    class Meta:
        atomic = True

    def perform(self):
        note("wrote")
        for done in range(100_001):
            current_job().report_progress(done, 200_000, "Halfway")
        wait_for("go")


def test_others_see_an_atomic_jobs_progress(jobworker):
    record = Reporting().enqueue()
    jobworker()
    eventually(lambda: record.progress == JobProgress(100_000, 200_000, "Halfway"))
    assert notes() == []
    mark("go")
    eventually(notes)


class Resuming(Job):
    def perform(self):
        job = current_job()
        for step in range(job.checkpoint or 0, 4):
            with transaction.atomic():
                note(f"step {step}")
                job.save_checkpoint(step + 1)
                if step == 2 and not marks("killed"):
                    mark("killed")
                    os.kill(os.getpid(), signal.SIGKILL)


class AsyncResuming(Note):
    async def perform(self):
        job = current_job()
        await job.asave_checkpoint({"a": 1})
        job.save_checkpoint([job.checkpoint])
        await sync_to_async(note)(f"saved {job.checkpoint}")


def test_a_job_resumes_from_its_checkpoint_after_a_crash(jobworker):
    Resuming().enqueue()
    assert jobworker("--burst").wait() == 0
    assert notes() == [f"step {step}" for step in range(4)]


def test_an_async_job_has_checkpoints(jobworker):
    AsyncResuming(label="").enqueue()
    assert jobworker("--burst").wait() == 0
    assert notes() == ["saved [{'a': 1}]"]
