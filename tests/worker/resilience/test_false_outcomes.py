"""What must not pass for a success, and what must not be run again."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

import psycopg
import pytest
from django.db import connection, connections

from django_jobgroups import current_job, hooks
from django_jobgroups.models import JobRecord
from django_jobgroups.testing import drain, run
from tests.support.marks import mark, marks, wait_for
from tests.support.processes import database_settings
from tests.support.servers import query
from tests.support.waiting import eventually
from tests.testapp.models import note, notes
from tests.worker.resilience.jobs import Watched


class NoProblems(Exception):
    def __len__(self):
        return 0


@dataclass(frozen=True)
class Frozen(Exception):
    pass


class Odd(Watched):
    class Meta:
        atomic = True

    def work(self):
        raise globals()[self.label]

    @hooks.around_job_attempt
    def watch(self):
        try:
            yield
        except Exception as error:
            note(f"saw {type(error).__name__}")


class AsyncOdd(Odd):
    class Meta:
        atomic = False

    async def perform(self):
        self.work()


@pytest.mark.parametrize("kind", [Odd, AsyncOdd])
@pytest.mark.parametrize("error", [NoProblems, Frozen])
def test_a_false_or_frozen_exception_is_an_error_like_any_other(jobworker, kind, error):
    name = error.__name__
    kind(label=name).enqueue()
    with pytest.raises(error):
        drain()
    assert notes() == [f"failed {name}: {name}", f"saw {name}"]
    with pytest.raises(error):
        run(kind(label=name))
    assert JobRecord.objects.get().error_type.endswith(name)


def test_a_false_exception_is_logged_with_its_traceback(jobworker, caplog):
    Odd(label="NoProblems").enqueue()
    drain(raise_errors=False)
    assert "in work" in caplog.text


class Deaf(Watched):
    class Meta:
        timeout = timedelta(milliseconds=500)

    def work(self):
        note("wrote")
        with suppress(BaseException):
            while self.label.endswith("loop"):
                time.sleep(0.01)
            query("SELECT pg_sleep(3600)")

    def on_success(self):
        mark("success")


class AtomicDeaf(Deaf):
    class Meta:
        atomic = True


class AsyncDeaf(Deaf):
    async def perform(self):
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(3600)


def test_a_job_that_catches_its_timeout_has_timed_out(jobworker):
    jobs = [
        Deaf(label="loop"),
        Deaf(label="query"),
        AtomicDeaf(label="a loop"),
        AsyncDeaf(label="b"),
    ]
    for job in jobs:
        job.enqueue()
    assert jobworker("--burst").wait() == 0
    assert sorted(notes("failed")) == sorted(f"failed {job.label}: JobTimeout" for job in jobs)
    assert (notes("wrote"), marks("success")) == (["wrote"] * 2, [])


class Obstinate(Watched):
    def work(self):
        with suppress(BaseException):
            eventually(current_job().raise_if_stopping, 100)


def test_a_job_that_catches_its_hand_back_is_handed_back(jobworker):
    Obstinate(label="job").enqueue()
    worker = jobworker()
    wait_for("job")
    assert worker.stop() == 0
    assert JobRecord.objects.values_list("state", "attempts").get() == ("ready", 0)


class Connect(Watched):
    nowhere: str = ""

    def work(self):
        query("SELECT 1")
        match self.label:
            case "refused":
                psycopg.connect(host=self.nowhere)
            case "another alias":
                connections["legacy"].cursor()
            case "its own is lost":
                with psycopg.connect(**connection.get_connection_params()) as own:
                    own.execute("SELECT pg_terminate_backend(pg_backend_pid())")
            case "the worker's is lost":
                note(f"crashes {JobRecord.objects.get(pk=current_job().id).crashes}")
                query("SELECT pg_terminate_backend(pg_backend_pid())")


def test_only_the_loss_of_a_workers_connection_is_excused_and_it_is_no_crash(jobworker, tmp_path):
    labels = ["the worker's is lost", "refused", "another alias", "its own is lost"]
    for label in labels:
        Connect(label=label, nowhere=str(tmp_path)).enqueue()
    legacy = database_settings(HOST=str(tmp_path), OPTIONS={})
    databases = {"default": database_settings(), "legacy": legacy}

    assert jobworker("--burst", "--threads", 1, settings={"DATABASES": databases}).wait() == 0

    assert [len(marks(label)) for label in labels] == [4, 1, 1, 1]
    assert notes("crashes") == ["crashes 0"] * 4
    assert JobRecord.objects.filter(state="failed").count() == 4
