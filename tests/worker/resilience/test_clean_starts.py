"""Each job starts clean, and leaves nothing behind."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta

import psutil
import pytest
from django.core.cache import caches
from django.db import close_old_connections, connection, connections
from django.db.backends.signals import connection_created
from psycopg.types.string import TextLoader

from django_jobgroups import Snooze, current_job, enqueue_many
from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.testing import drain
from tests.support.marks import mark, marks, path_of, wait_for
from tests.support.processes import database_settings
from tests.support.servers import query
from tests.support.waiting import eventually
from tests.testapp.models import note, notes
from tests.worker.resilience.jobs import Wait, Watched, wait_until_none_is_left
from tests.worker.resilience.test_crashes import are_gone

STATE = """
    SELECT 1.5, pg_backend_pid(),
           nullif(current_setting('app.tenant', true), ''), current_user::text,
           current_setting('search_path'), current_setting('TimeZone'),
           current_setting('application_name'), nullif(current_setting('app.region', true), ''),
           to_regclass('scratch'), ARRAY (SELECT pg_listening_channels()),
           (SELECT count(*) FROM pg_cursors), (SELECT count(*) FROM pg_prepared_statements),
           (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())
"""
MESS = """
    SET app.tenant = 'acme'; SET app.region = 'moon'; SET TIME ZONE 'Asia/Tokyo';
    SET application_name = 'other'; SELECT pg_advisory_lock(1); CREATE TEMP TABLE scratch ();
    LISTEN news; DECLARE rows CURSOR WITH HOLD FOR SELECT 1; PREPARE one AS SELECT 1;
    SET search_path = nowhere; SET ROLE pg_monitor
"""


def set_region(connection, **kwargs):
    query("SET app.region = 'earth'")


if "TEST_REGION" in os.environ:
    connection_created.connect(set_region)


class Messy(Watched):
    def perform(self):
        note(f"state {query(STATE)} {getattr(connection, 'schema_name', '')}")
        query(MESS)
        connection.connection.adapters.register_loader("numeric", TextLoader)
        connection.schema_name = "acme"


def test_a_session_is_as_new_for_each_job(jobworker, tmp_path):
    (tmp_path / "schemas").mkdir()
    (tmp_path / "schemas" / "base.py").write_text(
        "from django.db.backends.postgresql import base\n"
        "class DatabaseWrapper(base.DatabaseWrapper):\n"
        "    def __init__(self, *args):\n"
        "        self.schema_name = 'public'\n"
        "        super().__init__(*args)\n"
    )
    enqueue_many([Messy(label="messy")] * 3)
    database = database_settings(ENGINE="schemas", TIME_ZONE="Europe/Berlin")
    env = {"TEST_REGION": "1", "PYTHONPATH": str(tmp_path)}

    assert jobworker("--burst", "--threads", 1, database=database, env=env).wait() == 0

    first, *others = notes("state")
    assert others == [first] * 2
    assert all(part in first for part in ("earth", "Europe/Berlin", "jobworker ", " public"))


def test_a_session_is_as_new_where_nothing_runs_on_connecting(jobworker):
    enqueue_many([Messy(label="messy")] * 3)
    database = database_settings(TIME_ZONE="Europe/Berlin")

    assert jobworker("--burst", "--threads", 1, database=database).wait() == 0

    first, *others = [state.removesuffix("acme") for state in notes("state")]
    assert others == [first] * 2
    assert "Europe/Berlin" in first


class Restricted(Watched):
    """As row-level security and schemas for tenants have it."""

    statement: str

    class Meta:
        keep_result = True

    def perform(self):
        query(self.statement)
        current_job().raise_if_stopping()
        assert current_job().group.name == "tenant"
        if self.label == "raises":
            raise Snooze(timedelta(1))


class AtomicRestricted(Restricted):
    class Meta:
        atomic = True


@pytest.mark.parametrize("runner", ["worker", "drain"])
def test_a_jobs_role_and_search_path_do_not_reach_the_workers_queries(jobworker, runner):
    with JobGroup.objects.open(name="tenant") as group:
        for setting in ("ROLE pg_monitor", "search_path = nowhere"):
            for label in ("returns", "raises"):
                group.enqueue(Restricted(label=label, statement=f"SET {setting}"))
                group.enqueue(AtomicRestricted(label=label, statement=f"SET {setting}"))
                group.enqueue(AtomicRestricted(label=label, statement=f"SET LOCAL {setting}"))

    assert drain() if runner == "drain" else jobworker("--burst", "--threads", 2).wait() == 0

    assert group.progress().succeeded == 6
    rows = JobRecord.objects.values_list("state", "attempts", "crashes")
    assert list(rows) == [("scheduled", 0, 0)] * 6


class ClosesItsOwn(Watched):
    class Meta:
        atomic = True

    def work(self):
        close_old_connections()


def test_a_job_that_closes_its_own_connection_has_no_excuse(jobworker):
    ClosesItsOwn(label="closes").enqueue()
    assert jobworker("--burst").wait() == 0
    assert (JobRecord.objects.get().state, len(marks("closes"))) == ("failed", 1)


class UseCache(Watched):
    def work(self):
        note(f"cache {vars(caches['default']).setdefault('serial', self.label)}")


def test_jobs_share_their_threads_cache_backend(jobworker):
    enqueue_many(UseCache(label=str(n)) for n in range(3))
    assert jobworker("--burst", "--threads", 1).wait() == 0
    assert notes("cache") == ["cache 0"] * 3


class Convert(Watched):
    """Starts a program that starts another, and then waits, polls or dies."""

    how: str
    leaves_group: bool = True

    def work(self):
        if len(marks(self.label)) > 1:
            note(f"beside its program: {not are_gone(programs())}")
            return
        command = ["sh", "-c", 'sleep 3600 & echo $! > "$0"; wait', path_of("program")]
        shell = subprocess.Popen(command, start_new_session=self.leaves_group)
        wait_for("program")
        match self.how:
            case "wait":
                shell.wait()
            case "poll":
                eventually(current_job().raise_if_stopping, 100)
            case "crash":
                os._exit(1)


class HastyConvert(Convert):
    class Meta:
        timeout = timedelta(seconds=2)
        max_attempts = 2


def programs():
    return [psutil.Process(pid) for pid in marks("program") if psutil.pid_exists(pid)]


@pytest.mark.parametrize("how", ["wait", "poll", "crash"])
def test_a_program_ends_before_its_job_runs_again(jobworker, how):
    if how != "crash":
        Wait(label="beside").enqueue()  # It keeps the process alive.
    HastyConvert(label="convert", how=how, leaves_group=how != "crash").enqueue()
    jobworker()
    assert eventually(lambda: notes("beside its")) == ["beside its program: False"]


@pytest.mark.parametrize(
    ("how", "grace", "number"),
    [("poll", 100, signal.SIGTERM), ("wait", 0, signal.SIGTERM), ("wait", 100, signal.SIGKILL)],
)
def test_a_program_ends_with_a_stop_or_the_supervisors_death(jobworker, how, grace, number):
    Wait(label="beside").enqueue()
    Convert(label="convert", how=how, leaves_group=number != signal.SIGKILL).enqueue()
    worker = jobworker("--grace", grace)
    wait_for("beside", "program")
    worker.process.send_signal(number)
    eventually(lambda: are_gone(programs()))


class Fork(Watched):
    def work(self):
        for _ in range(20):
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[3600])
            child.start()
            child.terminate()
            child.join()
            assert child.exitcode == -signal.SIGTERM
        note(f"method {multiprocessing.get_start_method()}")
        with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
            note(f"pool {list(pool.map(abs, [-1, -2]))}")
        note(f"environment {'JOBWORKER_PROCESS' in os.environ} {os.getenv('PYTHONPATH')}")


def test_a_job_forks_as_a_management_command_does(jobworker):
    Fork(label="fork").enqueue(priority=1)
    Watched(label="next").enqueue()
    assert jobworker("--burst", "--threads", 1, env={"PYTHONPATH": "here"}).wait() == 0
    default_method = multiprocessing.get_all_start_methods()[0]
    assert notes()[:3] == [f"method {default_method}", "pool [1, 2]", "environment False here"]
    assert marks("fork") == marks("next")


def backend_pid():
    return query("SELECT pg_backend_pid()")[0][0]


class Connected(Watched):
    def work(self):
        note(f"backend {backend_pid()}")
        mark("connected")
        wait_for("connected", times=2)


class QueryInChild(Watched):
    def work(self):
        connections.close_all()
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            note(f"backend {pool.submit(backend_pid).result()}")


def test_a_forked_child_gets_none_of_the_workers_connections(jobworker):
    enqueue_many([Connected(label="warm")] * 2)
    jobworker()
    wait_until_none_is_left()
    QueryInChild(label="child").enqueue()
    wait_until_none_is_left()
    assert len(set(notes("backend"))) == 3


shared_pools = []


class UseSharedPool(Watched):
    class Meta:
        timeout = timedelta(seconds=2)

    async def perform(self):
        if not shared_pools:
            shared_pools.append(ProcessPoolExecutor(1, multiprocessing.get_context("fork")))
        mark(f"pool {await asyncio.wrap_future(shared_pools[0].submit(os.getpid))}")
        if self.label == "overruns":
            await asyncio.Event().wait()


def test_a_timeout_spares_a_pool_that_other_jobs_use(jobworker):
    UseSharedPool(label="overruns").enqueue()
    jobworker()
    wait_until_none_is_left()
    UseSharedPool(label="next").enqueue()
    wait_until_none_is_left()
    assert notes() == ["failed overruns: JobTimeout"]


class LeaveThread(Watched):
    def work(self):
        def outlast_the_worker():
            threading.main_thread().join()
            mark("thread")

        threading.Thread(target=outlast_the_worker).start()


def test_a_process_waits_for_a_thread_that_a_job_has_started(jobworker):
    LeaveThread(label="leave").enqueue()
    assert jobworker("--burst").wait() == 0
    assert marks("thread") == marks("leave")
