import signal

import psutil

from django_jobgroups import current_job
from django_jobgroups.models import JobGroup, JobRecord
from tests.support.internals import receipts, workers
from tests.support.marks import locked, mark, marks, wait_for
from tests.support.servers import TIMEOUT, free_port, health, query, wait_for_heartbeats
from tests.support.transactions import Session
from tests.support.waiting import eventually
from tests.testapp.jobs import Note
from tests.testapp.models import notes
from tests.worker.resilience.jobs import AtomicWait, CCall, Wait, wait_until_none_is_left


class FanOut(AtomicWait):
    """Its open transaction holds a lock that keeps its group from ending."""

    def perform(self):
        current_job().group.enqueue(Note(label="offspring"))
        super().perform()


class FailAtFirst(Wait):
    def work(self):
        is_first = len(marks(self.label)) == 1
        super().work()
        assert not is_first


def test_a_frozen_worker_that_resumes_changes_nothing(route, jobworker):
    with JobGroup.objects.open(on_completion_job=Note(label="end")) as group:
        group.enqueue(FanOut(label="fan"))
    for job in (Wait(label="plain"), FailAtFirst(label="raiser"), AtomicWait(label="atomic")):
        job.enqueue()
    labels = ["fan", "plain", "raiser", "atomic"]
    frozen = jobworker(database=route, WORKER_TIMEOUT=TIMEOUT)
    wait_for(*labels)
    [process] = frozen.children()
    frozen.signal_all(signal.SIGSTOP)

    jobworker(database=route, WORKER_TIMEOUT=TIMEOUT)
    wait_for(*labels, times=2)
    mark("go fan")
    eventually(lambda: notes("end"))
    eventually(lambda: JobRecord.objects.count() == 3)
    before = list(JobRecord.objects.order_by("pk").values())

    # Its supervisor would kill the process, so that stays frozen until the process has finished.
    mark(f"go {process.pid}")
    process.terminate()
    process.resume()
    eventually(lambda: process.status() == psutil.STATUS_ZOMBIE)
    frozen.signal_all(signal.SIGCONT)
    eventually(frozen.children)
    assert frozen.stop() == 0

    assert list(JobRecord.objects.order_by("pk").values()) == before
    mark("go")
    wait_until_none_is_left()
    assert not JobRecord.objects.exists()
    assert sorted(notes("wrote")) == ["wrote atomic", "wrote fan"]
    assert (notes("offspring"), notes("end"), notes("failed")) == (["offspring"], ["end"], [])
    assert (group.progress().total, group.progress().succeeded) == (2, 2)


def test_an_atomic_job_that_lost_its_claim_rolls_back(jobworker):
    AtomicWait(label="atomic").enqueue()
    worker = jobworker()
    wait_for("atomic")
    # As if another worker had it now, and the reaper had not been allowed to end the transaction.
    receipts.void_unless_committed(workers.claims_of(JobRecord.objects.get().worker_id))
    query("UPDATE jobgroups_job SET claim = claim + 2, worker_id = NULL")
    mark("go")

    worker.wait_for_output("was taken from this worker")
    assert worker.stop() == 0
    assert notes() == []
    assert JobRecord.objects.get().state == "running"


def test_a_supervisor_replaces_a_frozen_process_and_one_presumed_dead(jobworker):
    Wait(label="job").enqueue()
    port = free_port()
    worker = jobworker("--health-port", port, WORKER_TIMEOUT=TIMEOUT)
    wait_for("job")
    eventually(lambda: health(port) == 200)

    worker.children()[0].suspend()
    eventually(lambda: health(port) == 503)
    wait_for("job", times=2)
    eventually(lambda: health(port) == 200)

    query("DELETE FROM jobgroups_worker")
    worker.wait_for_output("was presumed dead")
    wait_for("job", times=3)
    mark("go")
    wait_until_none_is_left()
    assert notes() == ["done job"]


def test_jobs_that_run_long_or_hold_the_gil_run_once(jobworker):
    port = free_port()
    Wait(label="long").enqueue()
    with locked("c call"), Session() as stranger, stranger.transaction():
        # Another project's worker, with a connection to this database, is none of their business.
        stranger.run(query, "SET LOCAL application_name = 'jobworker 1:999999'")
        busy = jobworker("--health-port", port, WORKER_TIMEOUT=1.5 * TIMEOUT)
        wait_for("long")
        CCall(label="hog", holds_gil=True).enqueue()
        wait_for("hog")
        wait_for_heartbeats(busy, jobworker(WORKER_TIMEOUT=TIMEOUT), lasting=3 * TIMEOUT)
        assert health(port) == 200
        assert stranger.run(query, "SELECT 1") == [(1,)]
    mark("go")

    wait_until_none_is_left()
    assert sorted(notes()) == ["done hog", "done long"]
    assert len(marks("hog")) == len(marks("long")) == 1
