import itertools
import os
import threading
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from django.core import checks
from django.db import connection
from django.db.models.functions import Now
from django.utils import timezone

from django_jobgroups import Job, hooks, signals
from django_jobgroups.backend import as_job
from django_jobgroups.models import JobRecord, ScheduleSlot, Worker
from django_jobgroups.schedule import firing, upcoming
from django_jobgroups.testing import enqueued
from tests.backend import examples
from tests.backend.framework import tasks_setting
from tests.schedule.shortcuts import fire
from tests.support.internals import Contender, Scheduler, database, workers
from tests.support.servers import query
from tests.support.transactions import Session
from tests.support.waiting import eventually
from tests.testapp.jobs import Note
from tests.testapp.models import note, notes

pytestmark = pytest.mark.django_db


class NoteSlot(Job):
    @hooks.before_job_enqueue
    def note_slot(self):
        note(f"slot {ScheduleSlot.objects.get(name='often').fired_until.timestamp()}")

    def perform(self):
        note("ran")


class Unwilling(Job):
    def on_enqueue(self):
        if not notes("mended"):
            note("half done")
            raise SystemExit("not now")

    def perform(self):
        pass


if os.environ.get("TEST_JOB_MODULES") == __name__:  # In a worker.
    signals.worker_started.connect(lambda **kwargs: note("started"), weak=False)


def entry(cron="@yearly", **changes):
    job = {"job": "tests.testapp.jobs.Note", "arguments": {"label": "fired"}}
    return {**job, "cron": cron, **changes}


@pytest.fixture
def schedule(settings):
    def schedule(**entries):
        settings.JOBGROUPS = {"SCHEDULE": entries}

    return schedule


def go_down_for(**period):
    ScheduleSlot.objects.update(fired_until=Now() - timedelta(**period))


def test_a_new_entry_does_not_fire_for_the_past(schedule):
    schedule(new=entry())
    Scheduler().fire_due()
    Scheduler().fire_due()
    assert enqueued(Note) == []


@pytest.mark.parametrize("use_tz", [True, False])
def test_after_downtime_it_fires_once(schedule, settings, use_tz):
    settings.USE_TZ = use_tz
    schedule(yearly=entry(queue="reports", priority=5))
    Scheduler().fire_due()
    go_down_for(days=2000)
    Scheduler().fire_due()
    Scheduler().fire_due()
    assert enqueued(Note) == [Note(label="fired")]
    assert JobRecord.objects.values_list("queue", "priority").get() == ("reports", 5)


@pytest.mark.parametrize("times", [{"cron": "0 0 5 1 *"}, {"every": timedelta(days=1)}])
def test_a_changed_entry_does_not_fire_for_the_past_and_says_so(schedule, caplog, times):
    schedule(invoices=entry("0 0 1 1 *"))
    Scheduler().fire_due()
    go_down_for(days=2000)
    schedule(invoices={"job": "tests.testapp.jobs.Note", "arguments": {"label": "x"}, **times})
    Scheduler().fire_due()
    Scheduler().fire_due()
    assert enqueued(Note) == []
    [message] = caplog.messages
    assert "'invoices' has changed from '0 0 1 1 * UTC'" in message
    assert ("to 'every 86400.0 seconds'" in message) == ("every" in times)


class TestWorkersThatDisagree:
    @pytest.fixture
    def start(self, schedule, monkeypatch):
        # The clock stands still, so that no real hour ends in the middle of a count.
        moment = datetime(2100, 6, 1, 0, 5, tzinfo=UTC)
        monkeypatch.setattr(database, "CLOCK", f"SELECT {moment.timestamp()}::float")

        def start(cron, pid, rank=None):
            schedule(random=entry(cron))
            worker_id, _ = workers.register("host", pid, [], 1)
            scheduler = Scheduler(Contender(worker_id, rank or pid))
            scheduler.fire_due()
            return scheduler

        return start

    def pass_hours(self, hours, schedulers, monkeypatch):
        clock = database.CLOCK
        for minutes in range(10, 60 * hours + 1, 10):
            monkeypatch.setattr(database, "CLOCK", f"{clock} + {60 * minutes}")
            for scheduler in schedulers:
                scheduler._look_at = 0
                scheduler.fire_due()
        return len(enqueued(Note))

    @pytest.mark.parametrize("pids", [(1, 1, 1), (1, 2, 3)], ids=["processes", "workers"])
    def test_they_fire_once_a_period_and_warn(self, start, pids, monkeypatch, caplog):
        schedulers = [start(f"{20 * n} * * * *", pid) for n, pid in enumerate(pids)]
        assert self.pass_hours(3, schedulers, monkeypatch) == 3
        assert ScheduleSlot.objects.get().rule.startswith("0 " if pids == (1, 1, 1) else "40 ")
        assert caplog.text.count("in another process, whose times count") == 2

    def test_the_last_to_start_counts_whoever_gets_to_the_entry_first(self, start):
        for cron, pid in [("@hourly", 1), ("0 5 * * *", 3), ("@weekly", 2)]:
            start(cron, pid)
        assert ScheduleSlot.objects.get().rule.startswith("0 5 ")

    def test_a_restart_under_the_same_host_and_pid_sets_the_rule(self, start):
        start("@hourly", pid=1, rank=1)
        start("0 5 * * *", pid=1, rank=2)
        assert ScheduleSlot.objects.get().rule.startswith("0 5 ")

    def test_a_rule_lasts_no_longer_than_its_worker(self, start, monkeypatch):
        wanted, _outdated = start("0 * * * *", 1), start("@yearly", 2)
        assert self.pass_hours(2, [wanted], monkeypatch) == 0
        Worker.objects.filter(pid=2).delete()
        assert self.pass_hours(2, [wanted], monkeypatch) == 2


def test_no_query_is_made_before_a_slot_is_due(schedule, monkeypatch):
    schedule(yearly=entry())
    scheduler = Scheduler()
    scheduler.fire_due()
    monkeypatch.delattr(database, "execute")
    assert scheduler.fire_due(seconds_to_next_stored=60) > 0


@pytest.mark.django_db(transaction=True)
def test_bad_entries_hold_up_no_other_and_lose_no_slot(schedule, caplog, monkeypatch):
    # On this clock, each call has time for one entry.
    clock = itertools.count(step=0.6 * firing.FIRE_FOR_SECONDS)
    monkeypatch.setattr(firing, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    schedule(
        malformed=entry("whenever"),
        unknown=entry(job="gone.Job"),
        unwilling=entry(job=f"{__name__}.Unwilling", arguments={}),
        good=entry(),
    )
    with Session() as worker:
        worker.run(fire)
        go_down_for(days=2000)
        worker.run(fire)
        assert (len(enqueued(Note)), enqueued(Unwilling), notes()) == (1, [], [])
        for text in ("'malformed' is ignored", "'gone.Job'", "'unwilling' did not fire"):
            assert text in caplog.text

        note("mended")
        worker.run(fire)
    assert (len(enqueued(Note)), len(enqueued(Unwilling))) == (1, 1)


@pytest.mark.django_db(transaction=True)
@pytest.mark.slow
def test_a_slot_whose_worker_dies_before_its_commit_is_fired_by_another(schedule):
    schedule(yearly=entry())
    Scheduler().fire_due()
    go_down_for(days=2000)
    survivor = Scheduler()
    with Session() as dying, dying.transaction(commit=False):
        dying.run(lambda: Scheduler().fire_due())
        survivor.fire_due()
        assert enqueued(Note) == []
    eventually(lambda: survivor.fire_due() and enqueued(Note))
    assert len(enqueued(Note)) == 1


@pytest.mark.django_db(transaction=True)
def test_racing_workers_fire_a_slot_once(schedule):
    schedule(yearly=entry())
    barrier = threading.Barrier(6)

    def race():
        scheduler = Scheduler()
        barrier.wait()
        scheduler.fire_due()

    with ExitStack() as stack:
        workers = [stack.enter_context(Session()) for _ in range(barrier.parties)]
        for slots in range(10):
            for racing in [worker.start(race) for worker in workers]:
                racing.result()
            assert JobRecord.objects.count() == slots
            go_down_for(days=2000)


def test_slots_follow_the_databases_clock(schedule, monkeypatch):
    schedule(yearly=entry())
    Scheduler().fire_due()
    monkeypatch.setattr(database, "CLOCK", f"{database.CLOCK} + 400 * 86400")
    Scheduler().fire_due()
    assert len(enqueued(Note)) == 1


def test_a_task_can_be_scheduled(schedule, settings):
    settings.TASKS = tasks_setting()
    schedule(sum=entry(job="tests.backend.examples.add", arguments={"a": 1, "b": 2}))
    Scheduler().fire_due()
    go_down_for(days=2000)
    Scheduler().fire_due()
    assert enqueued(examples.add) == [as_job(examples.add, a=1, b=2)]


def test_real_workers_fire_each_slot_once(jobworker):
    entries = {"often": {"job": f"{__name__}.NoteSlot", "cron": "* * * * * *"}}
    never = timedelta(hours=1)
    workers = [jobworker(SCHEDULE=entries, POLL_INTERVAL=never) for _ in range(2)]
    eventually(lambda: len(notes("started")) == 2)
    before = len(notes("ran"))
    eventually(lambda: len(notes("ran")) >= before + 2)
    assert [worker.stop() for worker in workers] == [0, 0]
    fired = notes("slot")
    assert len(set(fired)) == len(fired) == len(notes("ran")) + JobRecord.objects.count()


def test_a_later_worker_sets_the_times_and_an_earlier_ones_new_process_leaves_them(jobworker):
    def rule():
        return ScheduleSlot.objects.values_list("rule", flat=True).first()

    earlier = jobworker("--queues=first", "--max-jobs=1", SCHEDULE={"a": entry("0 0 1 1 *")})
    eventually(lambda: rule() == "0 0 1 1 * UTC")
    jobworker("--queues=second", SCHEDULE={"a": entry("0 0 2 1 *")})
    eventually(lambda: rule() == "0 0 2 1 * UTC")
    Note(label="its last").enqueue(queue="first")
    earlier.wait_for_output("whose times count")
    assert rule() == "0 0 2 1 * UTC"


def test_a_burst_fires_and_runs_what_was_missed(schedule, jobworker):
    schedule(yearly=entry())
    Scheduler().fire_due()
    go_down_for(days=2000)
    assert jobworker("--burst", SCHEDULE={"yearly": entry()}).wait() == 0
    assert notes("fired") == ["fired"]


def test_upcoming_is_in_order_and_skips_malformed_entries(schedule):
    schedule(yearly=entry(timezone="Asia/Tokyo"), bad=entry("x"), often=entry("* * * * * *"))
    often, yearly = upcoming()
    assert (often.name, often.cron, often.timezone) == ("often", "* * * * * *", "UTC")
    assert yearly.next_run == datetime(yearly.next_run.year, 12, 31, 15, tzinfo=UTC)
    assert timedelta(0) < yearly.next_run - timezone.now() <= timedelta(days=366)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (entry("61 * * * *"), "its minute is not valid"),
        (entry("* * *"), "it needs five parts"),
        (entry("0 0 */30 2 MON#5"), "never fires"),
        (entry(None), "'cron' must be a string"),
        (entry(timezone="Mars/Olympus"), "'Mars/Olympus' is not a time zone"),
        (entry(timezone="Europe"), "'Europe' is not a time zone"),
        (entry(job="os.system"), "No job has the name 'os.system'"),
        (entry(job=Note), "'job' must be a string"),
        (entry(arguments={}), "missing 1 required keyword-only argument: 'label'"),
        (entry(arguments={"label": "x", "lable": "y"}), "'lable'"),
        (entry(arguments={"label": 5}), "label"),
        (entry(arguments=["x"]), "'arguments' must be a dict"),
        (entry(job="tests.backend.examples.add", arguments={"a": 1}), "argument: 'b'"),
        (entry(priority=101), "priority must be between"),
        (entry(tz="UTC"), "Unknown key 'tz'"),
        ("@daily", "must be a dict"),
    ],
)
def test_check_reports_a_bad_entry(schedule, settings, bad, message):
    settings.TASKS = tasks_setting()
    schedule(good=entry(), bad=bad)
    errors = checks.run_checks(tags=["jobgroups"])
    [error] = [error for error in errors if error.id == "django_jobgroups.E005"]
    assert error.msg.startswith("JOBGROUPS['SCHEDULE']['bad']: ")
    assert message in error.msg


def test_an_entry_fires_however_slow_the_database_is(schedule):
    def slowly(execute, *query):
        clock.now += 1
        return execute(*query)

    schedule(often=entry("* * * * * *"))
    Scheduler().fire_due()
    go_down_for(minutes=1)
    clock = SimpleNamespace(now=0)
    with patch("time.monotonic", lambda: clock.now), connection.execute_wrapper(slowly):
        Scheduler().fire_due()
    assert len(enqueued(Note)) == 1


def test_an_entry_in_the_settings_needs_nothing_of_the_stored_ones(schedule, transactional_db):
    schedule(often=entry("* * * * * *"))
    Scheduler().fire_due()
    go_down_for(minutes=1)
    with Session() as other, other.transaction():
        other.run(query, "LOCK jobgroups_stored_schedule")
        Scheduler().fire_due(seconds_to_next_stored=float("inf"))
    assert len(enqueued(Note)) == 1
