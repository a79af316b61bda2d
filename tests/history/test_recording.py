"""Each attempt leaves one row, and the history stays within its bounds."""

import os
import signal
import socket
import time
from dataclasses import replace
from datetime import timedelta

import pytest
from django.db import connection
from django.db.models.functions import Now

from django_jobgroups import Job, Snooze, current_job, enqueue_many
from django_jobgroups.models import JobAttempt, JobRecord, Metric, Tally
from django_jobgroups.testing import drain
from tests.support.internals import conf, metrics, pruning
from tests.support.marks import mark, marks, wait_for
from tests.support.queue import filled
from tests.support.waiting import eventually
from tests.testapp.jobs import Fail, Flaky, Noop, Note

pytestmark = pytest.mark.django_db(transaction=True)


def outcomes(record):
    rows = record.history().values_list("attempt", "outcome", "error_type")
    return [(attempt, outcome, kind.rpartition(".")[2]) for attempt, outcome, kind in rows]


def totals(span=metrics.ALL_TIME):
    figures = metrics.Figures()
    for row in metrics.read(span):
        figures.update(row.figures)
    return figures


def tend():
    while metrics.FOLD.apply():
        pass
    for sweep in metrics.DROP_OLD:
        sweep.apply()
    list(pruning.HistoryPruner().prune(conf().keep_history, conf().history_limit))


class Moody(Flaky):
    def perform(self):
        if not current_job().checkpoint:
            current_job().save_checkpoint(True)
            raise Snooze(timedelta(0))
        super().perform()


class AtomicNote(Note):
    class Meta:
        atomic = True


def test_each_way_to_end_has_its_row():
    group = filled(Moody(), Fail(), AtomicNote(label="a"))
    moody, failing, atomic = group.members().order_by("pk")
    cancelled, expired = Noop().enqueue(), Noop().enqueue(expires_after=timedelta(hours=1))
    cancelled.cancel()
    JobRecord.objects.filter(pk=expired.pk).update(expires_at=Now())
    discarded = filled(Noop())
    discarded.cancel()
    drain(raise_errors=False)

    assert outcomes(moody) == [
        (1, "snoozed", ""),
        (1, "errored", "ValueError"),
        (2, "succeeded", ""),
    ]
    assert outcomes(failing) == [(1, "failed", "PermanentError")]
    assert [outcomes(job)[0][1] for job in (cancelled, expired)] == ["cancelled", "expired"]
    assert expired.history().get().started_at is None
    assert (group.history().count(), discarded.history().count()) == (5, 0)
    assert "ValueError: flaky" in moody.history()[1].traceback
    row = atomic.history().get()
    assert (row.name, row.queue, row.group_id) == (atomic.name, "default", group.pk)
    assert (row.arguments, row.worker) == ('{"label":"a"}', f"{socket.gethostname()}:{os.getpid()}")
    assert row.enqueued_at == atomic.enqueued_at <= row.started_at < row.finished_at


class Leaky(Job):
    password: str
    padding: str

    def perform(self):
        raise ValueError(f"Refused {self.password}")


def test_large_arguments_are_left_out_and_their_secrets_with_them():
    record = Leaky(password="correct-horse", padding="x" * 2000).enqueue()
    drain(raise_errors=False)
    row = record.history().get()
    assert row.arguments is None
    assert row.traceback.endswith("Refused ********\n")


class Quiet(Flaky):
    class Meta:
        history = False


@pytest.mark.parametrize(("keep", "kept"), [(timedelta(1), ["errored"]), (timedelta(0), [])])
def test_what_the_history_leaves_out_is_still_counted(settings, keep, kept):
    settings.JOBGROUPS = {"KEEP_HISTORY": keep}
    Quiet().enqueue()
    drain(raise_errors=False)
    assert list(JobAttempt.objects.values_list("outcome", flat=True)) == kept
    assert (totals()["errored"], totals()["succeeded"]) == (1, 1)


def test_figures_are_the_same_before_and_after_they_are_summed_up():
    for _ in range(2):
        enqueue_many([Noop()] * 5)
        drain()
        before = totals()
        tend()
        assert not Tally.objects.exists()
        assert all(totals(span) == pytest.approx(before) for span in metrics.SPANS)
    assert sum(before.buckets("run")) == sum(before.buckets("wait")) == before["succeeded"] == 10


@pytest.mark.parametrize(
    ("hours", "spans_kept"), [(0.9, 4), (1.1, 3), (23, 3), (25, 2), (29 * 24, 2), (31 * 24, 0)]
)
def test_figures_are_kept_only_while_a_chart_shows_them(hours, spans_kept):
    Noop().enqueue(queue="one-off")
    drain()
    tend()
    Metric.objects.exclude(span=metrics.ALL_TIME).update(start=Now() - timedelta(hours=hours))
    Noop().enqueue()
    drain()
    tend()
    assert Metric.objects.filter(queue="one-off").count() == spans_kept
    assert Metric.objects.filter(queue="default").count() == len(metrics.SPANS)


def test_old_snoozes_make_room_for_new_successes(settings):
    enqueue_many([Fail(), *[Noop()] * 6])
    drain(raise_errors=False)
    first = JobAttempt.objects.filter(outcome="succeeded").order_by("pk").values("pk")[:4]
    JobAttempt.objects.filter(pk__in=first).update(outcome="snoozed")
    settings.JOBGROUPS = {"HISTORY_LIMIT": 4}
    tend()
    kept = list(JobAttempt.objects.order_by("pk").values_list("outcome", flat=True))
    assert kept == ["failed", "snoozed", "succeeded", "succeeded"]


def test_quantiles_are_within_their_buckets():
    figures = metrics.Figures()
    with connection.cursor() as cursor:
        cursor.execute(
            f"SELECT {metrics.bucket_of('n / 1000.0')} FROM generate_series(1, 1000) AS n"
        )
        figures.update(f"run {bucket}" for (bucket,) in cursor)
    assert figures.quantile("run", 0.5) == pytest.approx(0.5, rel=0.01)
    assert figures.quantile("run", 0.95) == pytest.approx(0.95, rel=0.01)
    assert figures.quantile("wait", 0.5) is None


@pytest.mark.parametrize(("limit", "kept"), [(8, "fssfssfs"), (5, "ffsfs"), (3, "fff"), (2, "ff")])
def test_the_oldest_successes_go_first(settings, monkeypatch, limit, kept):
    monkeypatch.setattr(pruning, "DROP_UP_TO", [replace(s, size=2) for s in pruning.DROP_UP_TO])
    enqueue_many(Fail() if kind == "f" else Noop() for kind in "sfssfssfs")
    drain(raise_errors=False)
    JobAttempt.objects.filter(pk=JobAttempt.objects.earliest("pk").pk).update(
        finished_at=Now() - timedelta(8)
    )
    last_failure = JobAttempt.objects.filter(outcome="failed").latest("pk")
    settings.JOBGROUPS = {"HISTORY_LIMIT": limit}
    tend()
    assert "".join(row.outcome[0] for row in JobAttempt.objects.order_by("pk")) == kept
    last_failure.refresh_from_db()


class Troubled(Job):
    trouble: str

    class Meta:
        timeout = timedelta(seconds=1)

    def perform(self):
        mark(self.trouble)
        if len(marks(self.trouble)) == 1:
            if self.trouble == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            while True:
                time.sleep(100 if self.trouble == "stuck" else 0.01)

    def retry_delay(self, attempt):
        return timedelta(0)


class Payment(Troubled):
    class Meta:
        at_most_once = True


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (Troubled(trouble="crash"), [(1, "interrupted", "WorkerCrashed"), (1, "succeeded", "")]),
        (Troubled(trouble="timeout"), [(1, "errored", "JobTimeout"), (2, "succeeded", "")]),
        (Troubled(trouble="stuck"), [(1, "errored", "JobTimeout"), (2, "succeeded", "")]),
        (Payment(trouble="crash"), [(1, "failed", "JobInterrupted")]),
    ],
)
def test_a_crash_or_a_timeout_appears_once(jobworker, job, expected):
    record = job.enqueue()
    assert jobworker("--burst").wait() == 0
    assert outcomes(record) == expected
    first = record.history().first()
    assert first.due_at == first.enqueued_at < first.started_at
    if job.trouble != "crash":
        assert first.finished_at - first.started_at >= timedelta(seconds=1)
    elif len(expected) == 2:
        assert first.worker.endswith(f":{marks('crash')[0]}")


class Waiting(Job):
    def perform(self):
        mark("started")
        eventually(current_job().raise_if_stopping)


def test_a_stop_is_recorded_for_the_job_that_it_interrupts(jobworker):
    record, behind = Waiting().enqueue(), Noop().enqueue()
    worker = jobworker("--threads", 1)
    wait_for("started")
    assert worker.stop() == 0
    assert (outcomes(record), outcomes(behind)) == ([(1, "interrupted", "")], [])
