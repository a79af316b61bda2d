"""Managed databases: few connections, few rights, and a long way off."""

import signal

import pytest
from django.db import connection

from django_jobgroups import Job, current_job, enqueue_many
from django_jobgroups.models import JobGroup, JobRecord
from tests.support.internals import recovery
from tests.support.marks import mark, wait_for
from tests.support.processes import database_settings
from tests.support.servers import TIMEOUT, query
from tests.support.waiting import eventually
from tests.testapp.jobs import Noop, Note
from tests.testapp.models import note, notes
from tests.worker.resilience.jobs import AtomicWait, Wait, Watched, wait_until_none_is_left


@pytest.fixture
def as_app(server):
    """Settings for a role that may use the tables, and nothing else."""
    query("CREATE ROLE app LOGIN; GRANT ALL ON ALL TABLES IN SCHEMA public TO app")
    return database_settings(USER="app")


class KeepConnection(Wait):
    def work(self):
        note(f"connected {self.label}")
        super().work()


def test_jobs_that_get_no_connection_go_to_a_worker_that_has_some(as_app, jobworker):
    query("ALTER ROLE app CONNECTION LIMIT 6")
    starved = jobworker(database=as_app, WORKER_TIMEOUT=TIMEOUT)
    eventually(lambda: len(query("SELECT 1 FROM pg_stat_activity WHERE usename = 'app'")) == 4)
    enqueue_many(KeepConnection(label=str(n)) for n in range(4))
    starved.wait_for_output("too many connections")
    eventually(lambda: JobRecord.objects.filter(state="ready").count() == 2)
    jobworker(WORKER_TIMEOUT=TIMEOUT)

    eventually(lambda: len(notes("connected")) == 4)

    mark("go")
    wait_until_none_is_left()
    assert len(notes("done")) == 4


@pytest.mark.parametrize(
    "right",
    ["EXECUTE ON FUNCTION pg_terminate_backend", "SELECT ON pg_stat_activity"],
)
def test_a_worker_needs_no_right_to_end_backends(as_app, jobworker, right):
    query(f"REVOKE {right} FROM PUBLIC")
    Note(label="ran").enqueue()
    worker = jobworker("--burst", database=as_app)
    assert (worker.wait(), notes()) == (0, ["ran"])
    assert worker.output.count("stay open until the server ends them") == 1
    assert "trying again" not in worker.output


def test_with_assume_role_a_vanished_workers_transaction_is_ended(as_app, jobworker):
    query("CREATE ROLE login LOGIN NOINHERIT IN ROLE app")
    database = {**as_app, "USER": "login", "OPTIONS": {**as_app["OPTIONS"], "assume_role": "app"}}
    open_transactions = "SELECT pid FROM pg_stat_activity WHERE state = 'idle in transaction'"
    AtomicWait(label="atomic").enqueue()
    frozen = jobworker(database=database, WORKER_TIMEOUT=TIMEOUT)
    wait_for("atomic")
    frozen.signal_all(signal.SIGSTOP)
    before = set(query(open_transactions))

    jobworker(database=database, WORKER_TIMEOUT=TIMEOUT)

    wait_for("atomic", times=2)
    assert before
    assert not before & set(query(open_transactions))


def test_recovering_orphans_takes_a_few_round_trips(
    transactional_db, django_assert_max_num_queries
):
    enqueue_many([Noop()] * 500)
    query("UPDATE jobgroups_job SET state = 'running', worker_id = -1")
    with django_assert_max_num_queries(8):
        assert recovery.recover_orphans({}) == 500


class TellOptions(Watched):
    def work(self):
        connection.ensure_connection()
        note(str(connection.connection.info.get_parameters().get("tcp_user_timeout")))


def test_a_jobs_copy_may_wait_for_a_lock_as_long_as_it_likes(jobworker):
    """With tcp_user_timeout, the kernel would cut a connection whose server reads no more."""
    TellOptions(label="options").enqueue()
    assert jobworker("--burst").wait() == 0
    assert notes() == ["None", "done options"]


class Offline(Job):
    class Meta:
        at_most_once = True

    text: str

    def perform(self):
        current_job().raise_if_stopping()
        mark(current_job().group.name)
        wait_for("go")


def test_jobs_that_make_no_query_take_no_connection(server, jobworker):
    with JobGroup.objects.open(name="offline") as group:
        group.enqueue_many([Offline(text="x" * 10_000)] * 50)
    jobworker("--threads", 50)
    wait_for("offline", times=50)
    assert len(query("SELECT 1 FROM pg_stat_activity WHERE application_name ~ 'jobworker'")) <= 4


class FanOut(Job):
    depth: int

    class Meta:
        atomic = True
        max_attempts = 1

    def perform(self):
        note("ran")
        for _ in range(3 * bool(self.depth)):
            current_job().group.enqueue(FanOut(depth=self.depth - 1))


def test_under_serializable_a_conflict_on_the_queues_tables_uses_no_attempt(jobworker):
    options = {
        **database_settings()["OPTIONS"],
        "isolation_level": {"IsolationLevel": "SERIALIZABLE"},
    }
    with JobGroup.objects.open(failure_policy="continue") as group:
        group.enqueue_many([FanOut(depth=3)] * 5)
    jobworker("--processes", 2, database=database_settings(OPTIONS=options))
    assert group.wait(100)
    assert (group.progress().failed, len(notes("ran"))) == (0, 200)
