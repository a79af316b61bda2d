"""A process that stops making progress is noticed and mended, and nothing lesser stops it."""

import logging
import os
import signal
import threading
from datetime import timedelta
from functools import partial

import psutil
import pytest
from django.db import transaction
from django.dispatch import receiver

from django_jobgroups import enqueue_many, signals
from django_jobgroups.models import JobGroup, JobRecord, Worker
from tests.support.marks import mark, marks, wait_for
from tests.support.servers import TIMEOUT, free_port, health, query
from tests.support.transactions import Session
from tests.support.waiting import eventually
from tests.testapp.jobs import Fail, Noop, Note
from tests.testapp.models import notes
from tests.worker.resilience.jobs import AtomicWait, Payment, Wait, Watched, wait_until_none_is_left

logger = logging.getLogger(__name__)


def logging_to(handler):
    return {
        "LOGGING": {
            "version": 1,
            "handlers": {"only": {"class": handler}},
            "root": {"handlers": ["only"], "level": "INFO"},
        }
    }


class Chatty(Watched):
    class Meta:
        timeout = timedelta(milliseconds=200)

    def work(self):
        logging.getLogger().handlers[0].acquire()  # As when the timeout lands just after this.
        while True:
            logger.debug("Another row.")


def test_a_timeout_that_leaks_loggings_lock_stops_nobody(jobworker):
    Wait(label="beside").enqueue()
    enqueue_many(Chatty(label="chatty") for _ in range(3))
    worker = jobworker("--threads", 2, "-v", 2, settings=logging_to("logging.StreamHandler"))
    eventually(lambda: JobRecord.objects.filter(state="failed").count() == 3)
    mark("go")
    wait_until_none_is_left()
    assert (notes("done"), len(marks("beside"))) == (["done beside"], 1)
    assert marks("chatty").count(marks("beside")[0]) == 1  # It is not trusted after a timeout.
    assert "stalled" not in worker.output


class Undescribable(Exception):
    @property
    def __notes__(self):
        raise RuntimeError


class Garbled(Watched):
    def work(self):
        raise Undescribable


def test_nothing_that_fails_in_reporting_an_error_stops_a_thread(jobworker):
    enqueue_many([Fail(), Garbled(label="garbled"), Fail(), Note(label="after")])
    worker = jobworker("--burst", "--threads", 1, settings=logging_to("tests.support.logs.Broken"))
    assert worker.wait() == 0
    assert notes() == ["failed garbled: Undescribable", "after"]
    assert list(JobRecord.objects.values_list("state", "crashes")) == [("failed", 0)] * 3
    assert "Logging raised OSError" in worker.output


@receiver(signals.worker_tick)
@receiver(signals.group_completed)
def hang_if_told(signal, **kwargs):
    label = "hang tick" if signal is signals.worker_tick else "hang group"
    if "TEST_MARKS" in os.environ and marks(label) and not marks("hung"):
        mark("hung")
        threading.Event().wait()


@pytest.mark.parametrize(("where", "starts"), [("tick", 2), ("group", 1)])
def test_a_loop_that_stands_still_is_reported_and_replaced(jobworker, where, starts):
    Wait(label="beside").enqueue()
    port = free_port()
    worker = jobworker("--health-port", port, WORKER_TIMEOUT=TIMEOUT)
    wait_for("beside")
    eventually(lambda: health(port) == 200)

    mark(f"hang {where}")
    with JobGroup.objects.open() as first:
        first.enqueue(Noop())
    eventually(lambda: health(port) == 503)
    worker.wait_for_output("has stalled; replacing it")
    with JobGroup.objects.open(on_completion_job=Note(label="end")) as second:
        second.enqueue(Noop())

    eventually(lambda: notes("end") and health(port) == 200)
    assert "in hang_if_told" in worker.output
    mark("go")
    wait_until_none_is_left()
    assert len(marks("beside")) == starts


def test_a_locked_row_holds_up_only_its_own_job(route, jobworker):
    record = Wait(label="locked").enqueue()
    jobworker("--threads", 1, database=route)
    wait_for("locked")
    with transaction.atomic(), Session() as other:
        JobRecord.objects.get(pk=record.pk).save()
        mark("go")
        other.run(enqueue_many, [Payment(label="next"), Fail(), Note(label="last")])
        eventually(lambda: notes("last"))
    eventually(lambda: not JobRecord.objects.filter(pk=record.pk))
    assert len(marks("locked")) == 1


def test_a_unique_enqueue_keeps_no_lock_on_a_job_that_was_claimed_meanwhile(transactional_db):
    first = Noop().enqueue(unique_key="a")
    with Session() as worker, Session() as app, app.transaction():
        with worker.transaction():
            worker.run(query, "UPDATE jobgroups_job SET state = 'running', claim = 1")
            second = app.start(Noop().enqueue, unique_key="a")
            eventually(lambda: query("SELECT 1 FROM pg_locks WHERE NOT granted"))
        assert second.result() != first
        assert query("SELECT id FROM jobgroups_job FOR UPDATE SKIP LOCKED") == [(first.pk,)]


def test_a_locked_table_is_reported_and_outlasted(jobworker):
    port = free_port()
    worker = jobworker("--health-port", port, WORKER_TIMEOUT=TIMEOUT)
    eventually(lambda: health(port) == 200)
    with transaction.atomic():
        Note(label="after").enqueue()
        query("LOCK jobgroups_job")
        worker.wait_for_output("lock timeout")
        eventually(lambda: health(port) == 503)
    eventually(lambda: notes("after") and health(port) == 200)
    assert "stalled" not in worker.output


def freeze_if_idle(pid):
    """A busy backend may hold one of the server's own locks, which would stop all the others."""
    backend = psutil.Process(pid)
    backend.suspend()
    eventually(lambda: backend.status() == psutil.STATUS_STOPPED)
    if backend.cmdline()[0].rstrip().endswith(" idle"):
        return True
    backend.resume()
    return False


def test_backends_that_never_answer_are_given_up(server, jobworker):
    Note(label="before").enqueue()
    worker = jobworker(WORKER_TIMEOUT=3 * TIMEOUT)
    wait_until_none_is_left()
    pids = query("SELECT pid FROM pg_stat_activity WHERE application_name LIKE 'jobworker%'")
    try:
        for (pid,) in pids:
            eventually(partial(freeze_if_idle, pid))
        with JobGroup.objects.open(on_completion_job=Note(label="end")) as group:
            group.enqueue(Note(label="after"))
        eventually(lambda: notes("end"))
    finally:
        for (pid,) in pids:
            os.kill(pid, signal.SIGCONT)
    assert "the dispatcher is trying again: it gave no answer" in worker.output


def test_long_jobs_keep_no_process_from_being_replaced(jobworker):
    for number in range(6):
        Wait(label="long").enqueue()
        Note(label=f"quick {number}").enqueue()
    worker = jobworker("--max-jobs", 2)

    eventually(lambda: len(notes("quick")) == 6)

    assert len(set(marks("long"))) == len(worker.children()) == 4  # The fourth may not retire.
    mark("go")
    wait_until_none_is_left()
    assert len(marks("long")) == 6
    eventually(lambda: Worker.objects.count() == 1)


def test_an_atomic_job_whose_cancel_is_undecided_gives_up_its_thread(jobworker):
    record = AtomicWait(label="locked").enqueue()
    worker = jobworker("--threads", 1, WORKER_TIMEOUT=TIMEOUT)
    wait_for("locked")
    with Session() as application, application.transaction():
        application.run(record.cancel)
        mark("go")
        Note(label="next").enqueue()
        assert eventually(notes) == ["next"]
        application.run(transaction.set_rollback, True)
    wait_until_none_is_left()
    assert notes() == ["next", "wrote locked", "done locked"]
    assert "lost out to another transaction" in worker.output
