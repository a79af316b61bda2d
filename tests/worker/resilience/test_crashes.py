import ctypes
import os
import resource
import signal
import time
from datetime import timedelta

import psutil
import pytest
from django.db import transaction

from django_jobgroups import Job, Limit, controls, current_job, enqueue_many
from django_jobgroups.models import JobAttempt, JobGroup, JobRecord, Worker
from tests.support.internals import ORPHANS_AT_ONCE
from tests.support.marks import locked, mark, marks, wait_for
from tests.support.servers import TIMEOUT, query
from tests.support.waiting import eventually
from tests.testapp.jobs import Noop, Note
from tests.testapp.models import notes
from tests.worker.resilience.jobs import (
    AtomicWait,
    CCall,
    Payment,
    Wait,
    Watched,
    wait_until_none_is_left,
)


class Poison(Watched):
    def work(self):
        eventually(lambda: os.getpid() in marks("beside") or marks("go"))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if self.label == "segfault":
            ctypes.string_at(0)
        if self.label == "signal":
            signal.raise_signal(signal.SIGKILL)
        os._exit(0)


class PoisonousHook(Watched):
    def on_before(self):
        os._exit(3)


def are_gone(processes):
    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(is_gone, processes))


def enqueue_one_of_each():
    with JobGroup.objects.open(failure_policy="continue", on_completion_job=Note(label="end")) as g:
        g.enqueue_many([Wait(label="plain"), AtomicWait(label="atomic"), Payment(label="payment")])


def assert_that_only_the_payment_failed():
    assert [len(marks(label)) for label in ("plain", "atomic", "payment")] == [2, 2, 1]
    assert sorted(notes()) == [
        "done atomic",
        "done plain",
        "end",
        "failed payment: JobInterrupted",
        "wrote atomic",
    ]
    assert "check how far it got" in JobRecord.objects.get().last_error


def test_the_jobs_of_a_killed_process_run_again_at_once(route, jobworker):
    enqueue_one_of_each()
    worker = jobworker(database=route, WORKER_TIMEOUT=1000 * TIMEOUT)
    wait_for("plain", "atomic", "payment")

    worker.children()[0].kill()
    wait_for("plain", "atomic", times=2)
    mark("go")

    eventually(lambda: notes("end"))
    wait_until_none_is_left()
    assert_that_only_the_payment_failed()


def test_a_burst_recovers_the_jobs_of_a_killed_worker(jobworker):
    enqueue_one_of_each()
    worker = jobworker(WORKER_TIMEOUT=TIMEOUT)
    wait_for("plain", "atomic", "payment")

    worker.signal_all(signal.SIGKILL)
    eventually(lambda: query("SELECT 1 FROM jobgroups_worker WHERE expires_at < now()"))
    mark("go")

    assert jobworker("--burst", WORKER_TIMEOUT=TIMEOUT).wait() == 0
    assert_that_only_the_payment_failed()
    assert not Worker.objects.exists()


def test_a_burst_recovers_more_orphans_than_it_takes_at_once(jobworker):
    enqueue_many(Noop() for _ in range(2 * ORPHANS_AT_ONCE + 1))
    query("UPDATE jobgroups_job SET state = 'running', worker_id = -1")

    worker = jobworker("--burst", WORKER_TIMEOUT=1000 * TIMEOUT)

    assert worker.wait() == 0
    assert worker.output.count("Recovered") == 3
    assert not JobRecord.objects.exists()


def test_no_process_outlives_its_supervisor_even_with_the_gil_held(jobworker):
    CCall(label="hog", holds_gil=True).enqueue()
    with locked("c call"):
        worker = jobworker("--processes", 2, WORKER_TIMEOUT=TIMEOUT)
        wait_for("hog")
        descendants = psutil.Process(worker.process.pid).children(recursive=True)
        worker.process.kill()
        eventually(lambda: are_gone(descendants))

    jobworker(WORKER_TIMEOUT=TIMEOUT)
    wait_until_none_is_left()
    assert notes() == ["done hog"]


def test_jobs_that_kill_their_process_fail_and_those_beside_them_succeed(jobworker):
    reasons = {"segfault": "signal 11", "signal": "signal 9", "exit": "exited with status 0"}
    Wait(label="beside").enqueue(priority=1)
    with JobGroup.objects.open() as group:
        for label in reasons:
            group.enqueue_many(Watched(label=f"{label} {n}") for n in range(10))
            group.enqueue(Poison(label=label))
    worker = jobworker("--burst")
    wait_for("beside", times=3)  # Twice beside a crash, and now alone.
    mark("go")

    assert worker.process.wait(100) == 0
    assert len(set(notes("done"))) == 31
    assert sorted(notes("failed")) == sorted(f"failed {label}: WorkerCrashed" for label in reasons)
    for failure, reason in zip(group.failures(), reasons.values(), strict=True):
        assert reason in failure.last_error
    assert JobRecord.objects.count() == 3


def test_a_job_whose_hook_kills_the_process_fails_without_its_hooks(jobworker):
    record = PoisonousHook(label="hook").enqueue()
    query("UPDATE jobgroups_job SET crashes = 4, quarantined = true")

    assert jobworker("--burst").wait() == 0

    record.refresh_from_db()
    assert record.state == "failed"
    assert "exited with status 3" in record.last_error


class Endless(Job):
    """It keeps its key busy until the suspect has run."""

    def limited_by(self):
        return Limit("key", concurrency=2)

    def perform(self):
        time.sleep(0.05)
        if not notes():
            Endless().enqueue()


def test_a_suspect_gets_a_place_at_a_key_that_is_always_full(jobworker):
    enqueue_many([Endless()] * 10)
    jobworker()
    eventually(lambda: JobAttempt.objects.count() > 10)
    with transaction.atomic():
        suspect = Note(label="suspect").enqueue(limit=Endless().limited_by())
        JobRecord.objects.filter(pk=suspect.pk).update(crashes=2, quarantined=True)
    eventually(notes)


@pytest.mark.parametrize("obstacle", ["pause", "concurrency", "order"])
def test_no_process_is_started_for_a_suspect_that_has_to_wait(jobworker, obstacle):
    limit = Limit("key", ordered=True) if obstacle == "order" else Limit("key", concurrency=1)
    earlier = Noop().enqueue(limit=limit, run_after=timedelta(days=1))
    Note(label="suspect").enqueue(limit=limit)
    JobRecord.objects.filter(state="ready").update(crashes=2, quarantined=True)
    if obstacle == "pause":
        controls.pause(key="key")
    elif obstacle == "concurrency":
        JobRecord.objects.filter(pk=earlier.pk).update(state="running")

    assert (jobworker("--burst").process.wait(20), notes()) == (0, [])

    controls.resume(key="key")
    query("DELETE FROM jobgroups_job WHERE id = %s", earlier.pk)
    assert (jobworker("--burst").wait(), notes()) == (0, ["suspect"])


def test_a_worker_gives_up_when_its_processes_cannot_start(jobworker, tmp_path):
    (tmp_path / "broken.py").write_text(
        "import sys\nassert '--skip-checks' not in sys.argv, 'Broken deploy.'"
    )
    env = {"TEST_JOB_MODULES": "broken", "PYTHONPATH": str(tmp_path)}
    worker = jobworker("--processes", 2, env=env)

    assert worker.wait() == 1
    assert "Broken deploy." in worker.output
    assert "keep dying as they start" in worker.output
    assert not Worker.objects.exists()


class Fragile(Watched):
    def work(self):
        job = current_job()
        done = job.checkpoint or 0
        for step in range(1 + done * (self.label == "resumes"), done + 2):
            job.save_checkpoint(step if self.label == "resumes" else min(step, 2))
        if done < 7:
            os._exit(1)


def test_a_job_that_gets_further_before_each_crash_finishes(jobworker):
    enqueue_many([Fragile(label="resumes"), Fragile(label="repeats")])
    jobworker()
    eventually(lambda: len(notes()) == 2, 100)
    assert sorted(notes()) == ["done resumes", "failed repeats: WorkerCrashed"]
