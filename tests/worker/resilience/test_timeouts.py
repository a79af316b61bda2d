import asyncio
import threading
import time
from contextlib import suppress
from datetime import timedelta

from django_jobgroups import current_job
from django_jobgroups.models import JobRecord
from tests.support.internals import MAX_RETIRING
from tests.support.marks import locked, mark, marks, wait_for
from tests.support.servers import TIMEOUT, query, wait_for_heartbeats
from tests.support.waiting import eventually
from tests.testapp.models import note, notes
from tests.worker.resilience.jobs import CCall, Meet, Wait, Watched, wait_until_none_is_left


class Hasty(Watched):
    class Meta:
        timeout = timedelta(seconds=1)


class Loop(Hasty):
    def work(self):
        while True:
            with suppress(Exception):
                sum(range(100))
                time.sleep(0)


class Query(Hasty):
    def work(self):
        query("SELECT pg_sleep(3600)")


class AtomicQuery(Query):
    class Meta:
        atomic = True

    def work(self):
        note("wrote")
        super().work()


class Await(Hasty):
    async def perform(self):
        await asyncio.sleep(3600)


class Sleep(Hasty):
    def work(self):
        time.sleep(3600)


class SleepOnce(Sleep):
    class Meta:
        max_attempts = 2

    def work(self):
        if current_job().attempt == 1:
            super().work()


class Stubborn(Hasty):
    def work(self):
        while True:
            with suppress(BaseException):
                time.sleep(0.5)


class HastyCCall(Hasty, CCall):
    pass


class SlowHook(Hasty):
    def on_after(self):
        mark("hook")
        wait_for("go")


def timed_out(*labels):
    return sorted(f"failed {label}: JobTimeout" for label in labels)


def sleeping_queries():
    return query(
        """SELECT pid FROM pg_stat_activity
           WHERE wait_event = 'PgSleep' AND datname = current_database()"""
    )


def test_loops_and_queries_are_interrupted_and_those_beside_them_carry_on(route, jobworker):
    Wait(label="beside").enqueue()
    for kind in (Loop, Query, AtomicQuery, Await):
        kind(label=kind.__name__).enqueue()
    jobworker("--threads", 5, database=route)

    eventually(lambda: JobRecord.objects.filter(state="failed").count() == 4)
    eventually(lambda: not sleeping_queries())
    assert sorted(notes()) == timed_out("Loop", "Query", "AtomicQuery", "Await")
    assert "in work" in JobRecord.objects.get(name__endswith="Loop").last_error

    mark("go")
    for _ in range(5):
        Meet(label="after", count=5).enqueue()
    wait_until_none_is_left()
    assert len(notes("done")) == 6
    assert len(marks("beside")) == 1


def test_a_job_that_cannot_be_interrupted_costs_its_process(jobworker):
    Wait(label="beside").enqueue()
    for job in (Sleep(label="sleep"), SleepOnce(label="once"), Stubborn(label="stubborn")):
        job.enqueue()
    HastyCCall(label="c", holds_gil=False).enqueue()
    with locked("c call"):
        worker = jobworker("--threads", 5, "--grace", 100)
        eventually(lambda: len(worker.children()) == 2)  # The successor does not wait.
        mark("go")
        wait_until_none_is_left()

    assert sorted(notes("failed")) == timed_out("sleep", "stubborn", "c")
    assert sorted(notes("done")) == ["done beside", "done once"]
    assert [len(marks(label)) for label in ("beside", "sleep", "once")] == [1, 1, 2]


def test_the_jobs_beside_a_stuck_one_finish_unless_it_holds_the_gil(jobworker):
    Wait(label="long").enqueue()
    with locked("c call"):
        worker = jobworker("--grace", 0, WORKER_TIMEOUT=TIMEOUT)
        wait_for("long")
        Sleep(label="sleep").enqueue()
        eventually(lambda: len(worker.children()) == 2)
        wait_for_heartbeats(worker, lasting=TIMEOUT)

        Wait(label="beside the hog").enqueue()
        wait_for("beside the hog")
        HastyCCall(label="hog", holds_gil=True).enqueue()
        wait_for("beside the hog", times=2)
        mark("go")
        wait_until_none_is_left()

    assert len(marks("long")) == 1
    assert sorted(notes()) == ["done beside the hog", "done long", *timed_out("sleep", "hog")]


class Lock(Watched):
    class Meta:
        atomic = True

    def work(self):
        query("SELECT pg_advisory_xact_lock(1)")
        mark("locked")


class SleepWithLock(Hasty, Lock):
    def work(self):
        Lock.work(self)
        time.sleep(3600)


class WaitForLock(Lock):
    def work(self):
        wait_for("locked")
        super().work()


def test_a_stuck_job_loses_the_locks_that_those_beside_it_wait_for(jobworker):
    SleepWithLock(label="stuck").enqueue()
    WaitForLock(label="beside").enqueue()
    jobworker()
    wait_until_none_is_left()
    assert (sorted(notes()), len(marks("beside"))) == (["done beside", *timed_out("stuck")], 1)


def test_a_job_that_comes_loose_or_has_slow_hooks_cuts_no_other_short(jobworker):
    for job in (
        Wait(label="beside"),
        SlowHook(label="slow"),
        HastyCCall(label="c", holds_gil=False),
    ):
        job.enqueue()
    with locked("c call"):
        worker = jobworker("--grace", 3, WORKER_TIMEOUT=TIMEOUT)
        eventually(lambda: len(worker.children()) == 2)
    wait_for_heartbeats(worker, lasting=timedelta(seconds=3.5))
    mark("go")

    wait_until_none_is_left()
    assert sorted(notes()) == ["done beside", "done slow", *timed_out("c")]
    assert len(marks("beside")) == len(marks("hook")) == 1


python_lock = threading.Lock()


class UsePythonLock(Watched):
    def work(self):
        wait_for("locked")
        with python_lock:
            pass


class KeepPythonLock(Hasty):
    def work(self):
        with python_lock:
            mark("locked")
            time.sleep(3600)


def test_a_job_that_waits_for_a_stuck_ones_python_lock_is_handed_back(jobworker):
    stuck = KeepPythonLock(label="stuck").enqueue()
    UsePythonLock(label="beside").enqueue()
    worker = jobworker(WORKER_TIMEOUT=TIMEOUT)
    wait_until_none_is_left()
    assert sorted(notes()) == ["done beside", *timed_out("stuck")]
    assert f"Job {stuck.pk} is past its timeout and cannot be interrupted" in worker.output


def test_stuck_threads_retire_a_process_however_many_others_are_retiring(jobworker):
    worker = jobworker("--threads", 2, "--grace", 0)
    for count in range(1, MAX_RETIRING + 2):
        Wait(label="long").enqueue()
        wait_for("long", times=count)
        Sleep(label="sleep").enqueue()
        eventually(lambda count=count: len(worker.children()) == count + 1)
    Watched(label="next").enqueue()
    assert eventually(notes) == ["done next"]
