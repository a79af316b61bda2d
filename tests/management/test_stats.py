import subprocess
import sys
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.db.models.functions import Now

from django_jobgroups import enqueue_many, stats
from django_jobgroups.models import JobRecord
from tests.admin.scenes import Raise, drained, group_of, noops, register_worker, start_jobs
from tests.support.internals import FIGURES, queue_counts
from tests.support.waiting import eventually
from tests.testapp.jobs import Gate, Noop, wait_at_gate

pytestmark = pytest.mark.django_db(transaction=True)

LATER = timedelta(days=1)


def counts(queue, **options):
    figures = stats(**options)["queues"][queue]
    return [figures[name] for name in FIGURES]


def test_it_counts_each_state_by_queue():
    drained(*[Raise()] * 5, queue="imports")
    group_of(*noops(4), queue="imports", blocked=True)
    enqueue_many(noops(3), queue="imports", run_after=LATER)
    enqueue_many(noops(3), queue="imports")
    start_jobs(2, register_worker("imports", "idle"), "imports")
    old = Noop().enqueue(queue="mail")
    Noop().enqueue(queue="mail")
    JobRecord.objects.filter(pk=old.pk).update(run_after=Now() - LATER, quarantined=True)

    queues = stats()["queues"]

    assert counts("imports") == [1, 2, 3, 4, 5]
    assert counts("mail") == [2, 0, 0, 0, 0]
    assert counts("idle") == counts("default") == [0, 0, 0, 0, 0]
    assert queues["mail"]["oldest_runnable_age"] == pytest.approx(86_400, abs=100)
    assert queues["idle"]["oldest_runnable_age"] is None
    assert (queues["imports"]["workers"], queues["mail"]["workers"]) == (1, 0)
    assert queues["imports"]["estimated"] == []


def test_a_due_job_is_runnable_before_any_worker_has_promoted_it():
    Noop().enqueue(run_after=LATER)
    group_of(*noops(2), run_after=LATER)
    group_of(*noops(4), run_after=LATER, blocked=True)
    JobRecord.objects.update(run_after=Now())
    assert counts("default") == [3, 0, 0, 4, 0]


def test_large_counts_are_estimated_and_say_so(monkeypatch):
    enqueue_many(noops(20_000), queue="large")
    enqueue_many(noops(3), queue="small")
    enqueue_many(noops(2), queue="large", run_after=LATER)
    monkeypatch.setattr(queue_counts, "EXACT_UP_TO", 100)
    assert counts("large") == [20_000, 0, 2, 0, 0]  # The sample is the whole table.
    assert stats()["queues"]["large"]["estimated"] == []

    monkeypatch.setattr(queue_counts, "SAMPLE_PAGES", 150)
    queues = stats()["queues"]

    assert queues["large"]["estimated"] == ["runnable"]
    assert queues["large"]["runnable"] == pytest.approx(20_000, rel=0.2)
    assert queues["large"]["scheduled"] == 2
    assert (queues["small"]["runnable"], queues["small"]["estimated"]) == (3, [])
    assert counts("large", exact=True) == [20_000, 0, 2, 0, 0]


def test_it_leaves_the_caller_s_transaction_as_it_was():
    with transaction.atomic(), connection.cursor() as cursor:
        Noop().enqueue()
        assert counts("default") == [1, 0, 0, 0, 0]
        cursor.execute("SHOW enable_seqscan")
        assert cursor.fetchone() == ("on",)
    assert JobRecord.objects.exists()


def test_it_lists_a_real_worker_while_it_lives(jobworker):
    register_worker(alive=False)
    Gate().enqueue(queue="mail")
    worker = jobworker("--queues", "mail", "--threads", 2, "--grace", 0)
    wait_at_gate()

    [listed] = stats()["workers"]

    assert listed["pid"] == worker.process.pid
    assert (listed["queues"], listed["threads"], listed["running"]) == (["mail"], 2, 1)
    worker.process.terminate()
    eventually(lambda: not stats()["workers"])


def test_it_can_be_imported_before_django_is_set_up():
    code = "from django_jobgroups import stats; assert callable(stats)"
    subprocess.run([sys.executable, "-c", code], env={}, check=True)
