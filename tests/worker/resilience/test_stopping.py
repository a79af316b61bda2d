import signal

import pytest

from django_jobgroups import current_job, enqueue_many
from django_jobgroups.models import JobGroup, JobRecord, Worker
from tests.support.marks import locked, mark, marks, wait_for
from tests.support.servers import free_port, health, query
from tests.support.transactions import Session
from tests.support.waiting import eventually
from tests.testapp.jobs import Note
from tests.testapp.models import Event, notes
from tests.worker.resilience.jobs import (
    AtomicWait,
    CCall,
    Payment,
    Wait,
    Watched,
    wait_until_none_is_left,
)

ballast = []


class Polite(Watched):
    def work(self):
        eventually(current_job().raise_if_stopping, 100)


class Grow(Watched):
    def work(self):
        ballast.append(b"x" * 300 * 1024**2)


class Declined(Payment):
    def work(self):
        raise ValueError


def assert_all_handed_back(count):
    rows = JobRecord.objects.values_list("state", "attempts", "crashes")
    assert list(rows) == [("ready", 0, 0)] * count
    assert not Worker.objects.exists()


def test_ctrl_c_lets_jobs_finish_until_it_is_repeated(route, jobworker):
    for job in (Wait(label="quick"), AtomicWait(label="slow"), Polite(label="polite")):
        job.enqueue()
    worker = jobworker("--grace", 1000, database=route)
    wait_for("quick", "slow", "polite")

    worker.signal_group(signal.SIGINT)
    eventually(lambda: JobRecord.objects.filter(name__endswith="Polite", state="ready"))
    Watched(label="late").enqueue()
    mark("go quick")
    eventually(lambda: JobRecord.objects.count() == 3)
    assert worker.process.poll() is None
    eventually(lambda: worker.signal_group(signal.SIGINT) or "have 0 s" in worker.output)

    assert worker.wait() == 0
    assert notes() == ["done quick"]
    assert_all_handed_back(3)
    assert "Traceback" not in worker.output


def test_when_the_grace_ends_jobs_are_handed_back_but_a_payment_is_not_rerun(jobworker):
    Payment(label="payment").enqueue()
    Declined(label="declined").enqueue()
    with locked("c call"):
        worker = jobworker("--grace", 0.2)
        wait_for("payment")
        eventually(lambda: JobRecord.objects.filter(state="failed").delete()[0])
        CCall(label="hog", holds_gil=True).enqueue()
        wait_for("hog")
        assert worker.stop() == 0
    assert_all_handed_back(2)

    mark("go")
    jobworker()
    wait_until_none_is_left()
    assert sorted(notes()) == [
        "done hog",
        "failed declined: ValueError",
        "failed payment: JobInterrupted",
    ]
    assert len(marks("payment")) == len(marks("declined")) == 1

    JobRecord.objects.get().retry()
    eventually(lambda: notes("done payment"))


@pytest.fixture
def claims_wait(transactional_db):
    query("""
        CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
        AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
        CREATE TRIGGER wait BEFORE UPDATE ON jobgroups_job FOR EACH ROW
        WHEN (NEW.state = 'running') EXECUTE FUNCTION wait()
    """)
    yield
    query("DROP FUNCTION wait CASCADE")


@pytest.mark.parametrize("claim_returns", [True, False])
def test_a_stop_during_a_claim_strands_nothing(claims_wait, jobworker, claim_returns):
    """The claim waits in a trigger, for a lock that the test has."""
    Polite(label="job").enqueue()
    with Session() as session, session.transaction():
        [(pid,)] = session.run(query, "SELECT pg_backend_pid()")
        session.run(query, "SELECT pg_advisory_xact_lock(1)")
        grace = 1000 if claim_returns else 0
        worker = jobworker("--grace", grace)
        blocked = "SELECT pid FROM pg_stat_activity WHERE %s = ANY (pg_blocking_pids(pid))"
        eventually(lambda: query(blocked, pid))
        worker.process.terminate()
        worker.wait_for_output("Stopping" if claim_returns else "Stopped")
        assert bool(query(blocked, pid)) == claim_returns

    assert worker.wait() == 0
    assert_all_handed_back(1)


def test_a_stop_does_not_wait_for_ever_for_a_database_that_hangs(jobworker):
    Wait(label="job").enqueue()
    worker = jobworker("--grace", 0)
    wait_for("job")
    with Session() as session, session.transaction():
        session.run(query, "LOCK TABLE jobgroups_job")
        assert worker.stop() == 0

    assert JobRecord.objects.get().worker_id == Worker.objects.get().pk  # Left for others to reap.


def test_stops_at_start_up_and_at_full_speed_run_no_job_twice(jobworker):
    enqueue_many(Note(label=str(number)) for number in range(5000))
    starting = jobworker()
    eventually(starting.children)
    eventually(lambda: starting.children()[0].cpu_times().user > 0.05)  # Amid its imports.
    starting.signal_group(signal.SIGINT)
    assert starting.wait() == 0
    assert "Traceback" not in starting.output

    busy = jobworker("--processes", 2)
    eventually(lambda: Event.objects.count() > 200)
    busy.signal_all(signal.SIGTERM)
    assert busy.wait() == 0

    done = notes()
    assert len(set(done)) == len(done)
    assert_all_handed_back(5000 - len(done))


def test_raise_if_stopping_discards_the_member_of_a_cancelled_group(jobworker):
    with JobGroup.objects.open(on_cancellation_job=Note(label="cancelled")) as group:
        group.enqueue(Polite(label="polite"))
    jobworker()
    wait_for("polite")

    group.cancel()

    assert eventually(notes) == ["cancelled"]
    assert group.progress().cancelled == len(marks("polite")) == 1


def test_limits_replace_a_process_between_jobs_and_health_does_not_flicker(jobworker):
    port = free_port()
    Wait(label="long").enqueue()
    jobworker("--max-jobs", 4, "--max-memory", 250, "--grace", 0, "--health-port", port)
    wait_for("long")
    eventually(lambda: health(port) == 200)

    Grow(label="grow").enqueue()
    eventually(lambda: Worker.objects.count() == 2)
    mark("go")
    enqueue_many(Watched(label="small") for _ in range(6))
    statuses = set()
    eventually(lambda: statuses.add(health(port)) or not JobRecord.objects.exists())

    assert statuses == {200}
    assert marks("long") == marks("grow")
    small = marks("small")
    assert [small.count(pid) for pid in dict.fromkeys(small)] == [4, 2]
    assert not set(small) & set(marks("grow"))


def test_the_health_port_binds_to_one_address_and_reports_a_stop(jobworker):
    Wait(label="job").enqueue()
    port = free_port()
    worker = jobworker("--health-port", port)
    wait_for("job")
    eventually(lambda: health(port) == 200)
    assert health(port, "127.0.0.2") is None

    other = jobworker("--health-port", f"127.0.0.2:{port}")
    clash = jobworker("--health-port", port)
    eventually(lambda: health(port, "127.0.0.2") == 200)
    assert other.stop() == 0
    assert clash.wait() == 1
    assert f"cannot listen on 127.0.0.1:{port}" in clash.output

    worker.process.terminate()
    eventually(lambda: health(port) == 503)
