import signal
import time
from contextlib import suppress

import psutil
import pytest
from django.core.management import CommandError, call_command
from django.db import transaction

from django_jobgroups.models import JobRecord, Worker
from tests.support.waiting import eventually
from tests.testapp.jobs import Gate, Noop, open_gate, wait_at_gate
from tests.testapp.models import notes

JOBS = """
from django_jobgroups import Job
from tests.testapp.models import note

class Greet(Job):
    def perform(self):
        from shop.words import GREETING
        note(GREETING)
"""
APPS = ["django.contrib.contenttypes", "django_jobgroups", "tests.testapp", "shop"]


@pytest.fixture
def shop(tmp_path):
    shop = tmp_path / "shop"
    shop.mkdir()
    (shop / "__init__.py").write_text("urlpatterns = []")
    (shop / "jobs.py").write_text(JOBS)
    (shop / "words.py").write_text("GREETING = 'hello'")
    return shop


@pytest.fixture
def worker(jobworker, shop):
    settings = {"INSTALLED_APPS": APPS, "ROOT_URLCONF": "shop"}
    return jobworker("--reload", settings=settings, env={"PYTHONPATH": str(shop.parent)})


def greet():
    with transaction.atomic():
        JobRecord.objects.filter(pk=Noop().enqueue().pk).update(name="shop.jobs.Greet")


def save(worker, file, source):
    """Write the file and wait until that is noticed, whenever the watcher took its first look."""
    message = f"{file} changed"
    before = worker.output.count(message)
    draft = file.with_suffix(".tmp")
    draft.write_text(source)
    draft.replace(file)
    for _ in range(20):
        with suppress(AssertionError):
            return eventually(lambda: worker.output.count(message) > before, timeout=2)
        file.touch()
    pytest.fail("The change was never noticed.")


def has_left(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def descendants(worker):
    return psutil.Process(worker.process.pid).children(recursive=True)


def assert_nothing_is_left(processes):
    eventually(lambda: all(map(has_left, processes)))
    assert not Worker.objects.exists()
    assert not JobRecord.objects.filter(state="running").exists()


def test_new_code_runs_and_neither_a_running_job_nor_a_typo_gets_in_the_way(worker, shop):
    Gate().enqueue()
    greet()
    eventually(lambda: notes("hello"))
    wait_at_gate()
    first_processes = descendants(worker)

    save(worker, shop / "jobs.py", "def typo(")
    worker.wait_for_output("It will start again when a file changes.")
    assert_nothing_is_left(first_processes)

    save(worker, shop / "jobs.py", JOBS)
    open_gate()
    eventually(lambda: notes("passed gate"))

    # Only worker processes ever import this module.
    old = Worker.objects.get().pk
    save(worker, shop / "words.py", "GREETING = 'bonjour'")
    eventually(lambda: Worker.objects.exclude(pk=old))
    greet()
    eventually(lambda: notes("bonjour"))


def test_ctrl_c_waits_for_running_jobs(worker):
    Gate().enqueue()
    wait_at_gate()
    processes = descendants(worker)
    worker.signal_all(signal.SIGINT)
    worker.wait_for_output("running jobs have 25 s")
    open_gate()
    assert worker.wait() == 0
    assert_nothing_is_left(processes)
    assert notes("passed") == ["passed gate"]
    assert worker.output.count("Stopping") == 1


@pytest.mark.parametrize("how", ["two SIGTERMs", "SIGKILL"])
def test_a_hard_stop_hands_running_jobs_back(worker, how):
    Gate().enqueue()
    wait_at_gate()
    processes = descendants(worker)
    if how == "SIGKILL":
        worker.process.kill()
    else:
        worker.process.terminate()
        worker.wait_for_output("Stopping")
        echo_ends = time.monotonic() + 0.6  # Until then, a signal counts as a copy of the first.
        eventually(lambda: time.monotonic() > echo_ends)
        assert worker.stop() == 0
    assert_nothing_is_left(processes)
    assert JobRecord.objects.values_list("state", "attempts", "crashes").get() == ("ready", 0, 0)


def test_a_burst_cannot_reload(db):
    with pytest.raises(CommandError, match="cannot go with --burst"):
        call_command("jobworker", "--reload", "--burst")
