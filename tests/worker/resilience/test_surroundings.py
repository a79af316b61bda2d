"""Careless jobs, slow applications, half-done deploys and unusual machines."""

import time
from datetime import datetime, timedelta

from django.db import connection, transaction

from django_jobgroups import current_job
from django_jobgroups.models import JobGroup, JobRecord
from tests.support.marks import mark, marks, wait_for
from tests.support.processes import database_settings
from tests.support.servers import TIMEOUT, query, wait_for_heartbeats
from tests.support.transactions import Session
from tests.support.waiting import eventually
from tests.testapp.jobs import Flaky, Note
from tests.testapp.models import note, notes
from tests.worker.resilience.jobs import Wait, Watched, wait_until_none_is_left

MESSES = {
    "atomic": lambda: transaction.atomic().__enter__(),
    "begin": lambda: query("BEGIN"),
    "autocommit": lambda: transaction.set_autocommit(False),
    "broken": lambda: query("BEGIN; SELECT 1 / 0"),
    "close": lambda: connection.close(),
    "close raw": lambda: connection.connection.close(),
    "close in atomic": lambda: transaction.atomic()(connection.close)(),
    "close in open atomic": lambda: (transaction.atomic().__enter__(), connection.close()),
    "terminate": lambda: query("SELECT pg_terminate_backend(pg_backend_pid())"),
}


class Careless(Watched):
    def perform(self):
        mark("careless")
        query("SELECT 1")
        MESSES[self.label]()


class AtomicCareless(Careless):
    class Meta:
        atomic = True


class CarelessHook(Careless):
    def perform(self):
        pass

    def on_after(self):
        super().perform()


class NeverCommits(Watched):
    def on_before(self):
        MESSES["atomic"]()


class Successor(Watched):
    def work(self):
        Note(label="follow-up").enqueue(priority=-1)


class Branch(Watched):
    depth: int

    class Meta:
        atomic = True

    def work(self):
        branches = [Branch(label=f"{self.label}{n}", depth=self.depth - 1) for n in range(3)]
        current_job().group.enqueue_many(branches if self.depth else [])
        [(level,)] = query("SHOW transaction_isolation")
        assert level == "repeatable read"


class TellTime(Watched):
    def work(self):
        note(f"clock {datetime.now().timestamp()}")
        Note(label="much later").enqueue(run_after=timedelta(minutes=30))


def test_a_careless_job_does_not_affect_the_next(route, jobworker):
    for kind in (Careless, AtomicCareless, CarelessHook):
        for mess in MESSES:
            kind(label=mess).enqueue()
            Successor(label=f"{kind.__name__} {mess}").enqueue()

    never_commits = NeverCommits(label="never").enqueue(priority=1)
    worker = jobworker("--burst", "--threads", 1, database=route)

    assert worker.wait() == 0
    assert len(set(marks("careless"))) == 1
    assert len(notes("done")) == len(notes("follow-up")) == 3 * len(MESSES)
    assert (
        JobRecord.objects.exclude(state="failed", name__endswith="Careless").get() == never_commits
    )
    assert "left a transaction open" in JobRecord.objects.get(pk=never_commits.pk).last_error
    for mess in ("atomic", "begin", "autocommit"):
        record = JobRecord.objects.get(name__endswith=".Careless", arguments__contains=f'"{mess}"')
        assert "left a transaction open" in record.last_error


def test_an_open_application_transaction_stalls_no_worker(route, jobworker):
    groups = [JobGroup.objects.create(on_completion_job=Note(label="end")) for _ in range(2)]
    filled, blocked = groups
    for group in groups:
        group.enqueue_many([Flaky(label="member"), Note(label="member")])
    with Session() as session, session.transaction():
        session.run(filled.enqueue, Note(label="latecomer"))
        session.run(blocked.block)
        filled.mark_queueing_complete()
        jobworker(database=route)
        wait_until_none_is_left()
        with JobGroup.objects.open(on_completion_job=Note(label="other")) as other:
            other.enqueue(Note(label="member"))
        eventually(lambda: notes("other"))
        assert (len(notes("member")), notes("end")) == (5, [])

    eventually(lambda: notes("end"))
    assert notes()[-2:] == ["latecomer", "end"]


def test_repeatable_read_as_the_default_breaks_no_promise(jobworker):
    options = {
        **database_settings()["OPTIONS"],
        "isolation_level": {"IsolationLevel": "REPEATABLE_READ"},
        "options": r"-c default_transaction_isolation=repeatable\ read",
    }
    earlier = []
    for number in range(12):
        with JobGroup.objects.open(
            after=earlier[-4:-3], on_completion_job=Note(label=f"end {number}")
        ) as group:
            group.enqueue(Branch(label=f"{number}-", depth=3))
        earlier.append(group)
    worker = jobworker("--processes", 2, database=database_settings(OPTIONS=options))

    def all_have_ended():
        for group in earlier:  # This changes rows under the jobs' snapshots.
            group.block()
            group.unblock()
        return len(notes("end")) == 12 or notes("failed")

    eventually(all_have_ended)
    assert len(set(notes("done"))) == len(notes("done")) == 12 * 40
    assert [group.progress().succeeded for group in earlier] == [40] * 12
    assert "serialize" not in worker.output


def test_workers_whose_clocks_are_an_hour_off_break_no_promise(jobworker):
    workers = []
    for shift in ("+1", "-1"):
        for job in (Wait(label=f"wait {shift}"), TellTime(label=shift), Flaky(label="flaky")):
            job.enqueue(queue=shift)
        Note(label="soon").enqueue(queue=shift, run_after=timedelta(seconds=1))
        Note(label="much later").enqueue(queue=shift, run_after=timedelta(minutes=30))
        env = {
            "TEST_JOB_MODULES": f"{__name__} tests.worker.resilience.wrong_clock",
            "TEST_HOURS_OFF": shift,
        }
        workers.append(
            jobworker(f"--queues={shift},default", env=env, WORKER_TIMEOUT=1.5 * TIMEOUT)
        )
    wait_for("wait +1", "wait -1")
    wait_for_heartbeats(*workers, lasting=1.5 * TIMEOUT)
    mark("go")

    eventually(lambda: JobRecord.objects.count() == len(notes("done")) == 4)
    hours_off = [round((float(label[6:]) - time.time()) / 3600) for label in notes("clock")]
    assert sorted(hours_off) == [-1, 1]
    assert (len(notes("soon")), len(notes("flaky")), notes("much later")) == (2, 2, [])
    assert len(marks("wait +1")) == len(marks("wait -1")) == 1


def test_a_database_backend_may_import_models(jobworker, tmp_path):
    (tmp_path / "tenant_backend").mkdir()
    (tmp_path / "tenant_backend" / "base.py").write_text(
        "from django.apps import apps\n"
        "from django.db.backends.postgresql.base import DatabaseWrapper\n"
        "apps.check_apps_ready()\n"
    )
    Note(label="ran").enqueue()
    database = database_settings(ENGINE="tenant_backend")

    assert jobworker("--burst", database=database, env={"PYTHONPATH": str(tmp_path)}).wait() == 0
    assert notes() == ["ran"]


def test_an_unknown_job_waits_a_day_for_a_worker_that_knows_it(jobworker):
    new, lost = Watched(label="new").enqueue(), Watched(label="lost").enqueue()
    query("UPDATE jobgroups_job SET unknown_since = now() - interval '25 h' WHERE id = %s", lost.pk)

    assert jobworker("--burst", env={"TEST_JOB_MODULES": ""}).wait() == 0

    new.refresh_from_db()
    lost.refresh_from_db()
    assert (new.state, new.attempts, lost.state) == ("scheduled", 0, "failed")
    assert "No job class has the name" in lost.last_error
    new.run_now()
    assert jobworker("--burst").wait() == 0
    assert notes() == ["done new"]
