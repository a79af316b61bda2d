import signal
from datetime import timedelta

import pytest

from django_jobgroups import Job, enqueue_many, signals
from django_jobgroups.models import JobGroup, JobRecord, Worker
from tests.support.processes import database_settings
from tests.support.transactions import wait_for_backend
from tests.support.waiting import eventually
from tests.testapp.jobs import Fail, Flaky, Gate, Noop, Note, open_gate, wait_at_gate
from tests.testapp.models import Event, note, notes

NEVER = timedelta(hours=1)


def test_a_burst_runs_follow_ups_and_stages_then_exits(jobworker):
    with JobGroup.objects.open(name="first") as first:
        first.enqueue_many(Note(label=f"first {n}") for n in range(50))
        first.enqueue(Flaky(label="first flaky"))
    with JobGroup.objects.open(after=[first], on_completion_job=Note(label="done")) as second:
        second.enqueue(Note(label="second"))
    Note(label="tomorrow").enqueue(run_after=timedelta(days=1))

    assert jobworker("--burst", "--processes", 2).wait() == 0

    assert len(set(notes("first"))) == 51
    assert notes()[51:] == ["second", "done"]
    assert JobRecord.objects.get().state == "scheduled"
    assert not Worker.objects.exists()


def test_a_notification_wakes_an_idle_worker(jobworker):
    jobworker(POLL_INTERVAL=NEVER)
    wait_for_backend("query LIKE 'LISTEN%'")
    for number in range(1, 31):
        Note(label="now").enqueue()
        if number % 3 == 0:  # The others follow so closely that their notifications coalesce.
            eventually(lambda number=number: len(notes()) == number)
    Note(label="soon").enqueue(run_after=timedelta(milliseconds=200))
    eventually(lambda: notes("soon"))


def test_polling_alone_finds_jobs(jobworker):
    Note(label="before").enqueue()
    jobworker(LISTEN_DATABASE=None, POLL_INTERVAL=timedelta(milliseconds=100))
    eventually(lambda: notes("before"))
    with JobGroup.objects.open(on_completion_job=Note(label="done")) as group:
        group.enqueue(Note(label="after"))
    eventually(lambda: notes("done"))


def test_only_the_named_queues_are_served(jobworker):
    for queue in ("a", "b", "c"):
        Note(label=queue).enqueue(queue=queue)
    assert jobworker("--burst", "--queues", "a, c").wait() == 0
    assert sorted(notes()) == ["a", "c"]


def test_higher_priority_runs_first_across_queues(jobworker):
    for queue, priority in [("a", -100), ("b", 3), ("a", 100), ("c", 0)]:
        Note(label=str(priority)).enqueue(queue=queue, priority=priority)
    assert jobworker("--burst", "--threads", 1).wait() == 0
    assert notes() == ["100", "3", "0", "-100"]


def test_jobs_run_in_parallel_on_all_threads_of_all_processes(jobworker):
    enqueue_many(Gate(label=str(n)) for n in range(7))
    jobworker("--processes", 2, "--threads", 3)
    eventually(lambda: len(notes("entered")) == 6)
    assert Event.objects.values("pid").distinct().count() == 2
    assert JobRecord.objects.filter(state="ready").count() == 1
    open_gate()
    eventually(lambda: not JobRecord.objects.exists())


def test_several_workers_run_each_job_once(jobworker):
    enqueue_many(Note(label=str(n)) for n in range(2000))
    workers = [jobworker("--burst") for _ in range(3)]
    assert [worker.wait() for worker in workers] == [0, 0, 0]
    assert sorted(map(int, notes())) == list(range(2000))


def test_a_stop_lets_running_jobs_finish_and_claims_no_more(jobworker):
    Gate().enqueue()
    Note(label="next").enqueue()
    worker = jobworker("--threads", 1)
    wait_at_gate()
    worker.process.send_signal(signal.SIGTERM)
    worker.wait_for_output("Stopping")
    open_gate()
    assert worker.wait() == 0
    assert notes("passed")
    assert JobRecord.objects.get().state == "ready"


class Mood(Job):
    """Quick for as long as it is told to be."""

    gate: str = ""

    def perform(self):
        if self.gate:
            Gate(label=self.gate).perform()


def test_a_slow_job_after_thousands_of_quick_ones_holds_back_no_claimed_job(jobworker):
    enqueue_many([*[Mood()] * 5000, Mood(gate="gate"), *[Mood()] * 5000])
    jobworker("--threads", 1)
    wait_at_gate()
    jobworker()
    eventually(lambda: JobRecord.objects.count() == 1)
    assert not notes("passed")


class Bulky(Job):
    text: str

    def perform(self):
        note(str(len(self.text)))


def test_large_arguments_reach_the_job_outside_the_batch(jobworker):
    enqueue_many(Bulky(text="é" * size) for size in (10, 1_000_000))
    assert jobworker("--burst").wait() == 0
    assert sorted(notes()) == ["10", "1000000"]


def test_the_log_has_the_start_failures_ends_and_a_summary(jobworker):
    with JobGroup.objects.open(name="Import\x1b[2J", failure_policy="continue") as group:
        group.enqueue_many([Noop(), Fail(label="bad\x1b[2J\n2026 INFO forged")])
    worker = jobworker("--burst")
    assert worker.wait() == 0
    for text in ("Started", "Traceback", "completed", "1 succeeded", "1 failed"):
        assert text in worker.output
    assert "\x1b" not in worker.output
    assert "\n2026 INFO forged" not in worker.output
    assert "Noop" not in worker.output


def test_verbosity_two_logs_each_job(jobworker):
    record = Noop().enqueue()
    worker = jobworker("--burst", "-v", 2)
    assert worker.wait() == 0
    assert f"Job {record.pk} 'tests.testapp.jobs.Noop' succeeded" in worker.output


@signals.around(signals.worker_started)
def announce_life(worker, **kwargs):
    print("life begins")
    yield
    print("life ends")


@signals.around(signals.worker_tick)
def announce_turn(worker, **kwargs):
    yield
    print("turn")
    raise ValueError("A receiver's error must not stop the worker.")


def announce_stop(worker, **kwargs):
    print(f"stopped serving {worker.queues}")


signals.worker_stopped.connect(announce_stop)


def test_worker_signals_wrap_its_life_and_its_turns(jobworker):
    Note(label="ran").enqueue()
    worker = jobworker("--burst", "--queues", "default")
    assert worker.wait() == 0
    lines = [
        line for line in worker.output.splitlines() if line.startswith(("life", "turn", "stop"))
    ]
    assert list(dict.fromkeys(lines)) == [
        "life begins",
        "turn",
        "life ends",
        "stopped serving ('default',)",
    ]
    assert notes() == ["ran"]


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["--threads", 0], {}, "'0' is not a whole number above zero"),
        (["--queues", "a,,b"], {}, "empty queue name"),
        (["--health-port", "http"], {}, "'http' is not a port"),
        ([], {"JOBGROUPS": {"TIMEOUT": 1}}, "unknown setting 'TIMEOUT'"),
        (
            [],
            {"DATABASES": {"default": {"ENGINE": "django.db.backends.dummy"}}},
            "needs PostgreSQL",
        ),
    ],
)
def test_bad_input_is_named(jobworker, arguments, settings, message):
    worker = jobworker(*arguments, settings=settings)
    assert worker.wait() != 0
    assert message in worker.output
    assert "Traceback" not in worker.output


@pytest.mark.parametrize(
    ("name", "message"),
    [("template1", "Run `manage.py migrate"), ("no_such_database", "Cannot reach the database")],
)
def test_an_unready_database_is_named(jobworker, name, message):
    worker = jobworker(settings={"DATABASES": {"default": database_settings(NAME=name)}})
    assert worker.wait() == 1
    assert message in worker.output
    assert "Traceback" not in worker.output


class Slow(Job):
    def perform(self):
        eventually(lambda: notes("go on"))


def test_quick_jobs_among_slow_ones_do_not_draw_the_backlog_in_and_out(jobworker):
    enqueue_many([Noop()] * 3000)
    worker = jobworker()
    eventually(lambda: not JobRecord.objects.exists())
    enqueue_many([Noop(), Slow()] * 1000)
    eventually(
        lambda: JobRecord.objects.filter(state="running", name__endswith="Slow").count() >= 4
    )
    assert JobRecord.objects.filter(claim__gt=0).count() < 50
    note("go on")
    assert worker.stop() == 0
