import time
from datetime import timedelta

from django.db import connection

from django_jobgroups import enqueue_many
from django_jobgroups.models import JobGroup, JobRecord
from tests.support.marks import mark, marks, wait_for
from tests.support.processes import database_settings
from tests.support.servers import (
    TIMEOUT,
    free_port,
    health,
    pgbouncer,
    query,
    wait_for_heartbeats,
)
from tests.support.waiting import eventually
from tests.testapp.jobs import Note
from tests.testapp.models import notes
from tests.worker.resilience.jobs import AtomicWait, Meet, Payment, Wait, wait_until_none_is_left

NEVER = timedelta(hours=1)

LISTENERS = """
    SELECT pid FROM pg_stat_activity
    WHERE query = 'LISTEN django_jobgroups' AND datname = current_database()
"""


class Offline(Wait):
    """Needs no database, so it can finish while there is none."""

    def perform(self):
        mark(self.label)
        self.work()
        mark(f"done {self.label}")


def connect_every_thread(label="warm"):
    enqueue_many(Meet(label=label, count=4) for _ in range(4))
    wait_until_none_is_left()


def start_one_of_each():
    """Their threads have connections from earlier jobs."""
    connect_every_thread()
    jobs = [Offline(label="offline"), Wait(label="plain"), Payment(label="payment")]
    with JobGroup.objects.open(on_completion_job=Note(label="end")) as group:
        group.enqueue_many([*jobs, AtomicWait(label="atomic")])
    wait_for("offline", "plain", "payment", "atomic")


def finish_and_check():
    mark("go")
    wait_until_none_is_left()
    eventually(lambda: notes("end"))
    assert not JobRecord.objects.filter(state="failed").exists()
    # The atomic job's transaction was lost, so it alone had to start again.
    starts = [len(marks(label)) for label in ("offline", "plain", "payment", "atomic")]
    assert starts == [1, 1, 1, 2]
    assert notes("wrote") + notes("end") == ["wrote atomic", "end"]


def test_workers_outlive_a_restart_and_a_long_outage(server, route, jobworker):
    port, timeout = free_port(), 1.5 * TIMEOUT
    worker = jobworker("--health-port", port, database=route, WORKER_TIMEOUT=timeout)
    witness = jobworker("--queues", "other", database=route, WORKER_TIMEOUT=timeout)
    start_one_of_each()
    server.restart()
    connection.close()
    wait_for_heartbeats(worker, witness, lasting=timedelta(0))
    eventually(lambda: health(port) == 200)

    server.stop("immediate")
    back_at = time.monotonic() + timeout.total_seconds()
    mark("go offline")
    wait_for("done offline")
    eventually(lambda: health(port) == 503 and time.monotonic() > back_at)
    server.start()
    connection.close()

    wait_for_heartbeats(worker, witness, lasting=timedelta(0))
    eventually(lambda: health(port) == 200)
    finish_and_check()
    assert "stopped answering" not in worker.output + witness.output


def test_workers_follow_a_failover(server, jobworker):
    with server.standby() as standby:
        query("ALTER SYSTEM SET synchronous_standby_names = '*'")
        query("SELECT pg_reload_conf()")
        eventually(lambda: query("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"))
        hosts = f"{server.socket_directory},{standby.socket_directory}"
        connection.settings_dict["OPTIONS"] = {"host": hosts, "target_session_attrs": "read-write"}
        jobworker()
        idle = jobworker("--queues", "other", "--grace", 1000)
        start_one_of_each()

        server.stop("immediate")
        connection.close()
        mark("go offline")
        wait_for("done offline")
        idle.wait_for_output("Lost the database")
        assert idle.stop() == 0  # It holds nothing, so it need not wait for a database.
        standby.promote()

        finish_and_check()
        eventually(lambda: query(LISTENERS))


def test_a_payment_is_not_rerun_after_a_crash_with_asynchronous_commits(server, jobworker):
    Payment(label="payment").enqueue()
    query("ALTER SYSTEM SET synchronous_commit = off")
    query("ALTER SYSTEM SET wal_writer_delay = '10 s'")
    server.restart()
    connection.close()
    jobworker()
    wait_for("payment")

    server.restart("immediate")
    connection.close()

    assert JobRecord.objects.values_list("state", "interruption").get() == ("running", "started")


def test_dropped_connections_cost_no_job_anything(jobworker):
    jobworker(POLL_INTERVAL=NEVER)
    connect_every_thread()
    [listener] = eventually(lambda: query(LISTENERS))

    query(
        """SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
           WHERE starts_with(application_name, 'jobworker') AND datname = current_database()"""
    )
    connect_every_thread("again")
    eventually(lambda: query(LISTENERS) not in ([], [listener]))
    Note(label="heard").enqueue()

    eventually(lambda: notes("heard"))
    assert len(marks("again")) == len(notes("done again")) == 4


def test_behind_pgbouncer_a_worker_listens_directly_or_says_that_it_cannot(jobworker):
    with pgbouncer() as pooled:
        deaf = jobworker("--queues", "other", database=pooled)
        databases = {"default": pooled, "direct": database_settings()}
        jobworker(settings={"DATABASES": databases}, LISTEN_DATABASE="direct", POLL_INTERVAL=NEVER)
        eventually(lambda: query(LISTENERS))
        for number in range(3):
            Note(label=str(number)).enqueue()
            eventually(lambda number=number: notes(str(number)))

        deaf.wait_for_output('Set JOBGROUPS["LISTEN_DATABASE"] to a direct connection')
        Note(label="polled").enqueue(queue="other")
        eventually(lambda: notes("polled"))
