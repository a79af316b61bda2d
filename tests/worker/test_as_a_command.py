"""The worker behaves like any other management command."""

import logging
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from django_jobgroups import Job
from django_jobgroups.models import JobRecord
from tests.support.internals import Supervisor, WorkerConfig
from tests.support.waiting import eventually
from tests.testapp.jobs import Fail, Gate, Note, wait_at_gate
from tests.testapp.models import note, notes


class Talk(Job):
    def perform(self):
        logging.getLogger(__name__).info("From the job's logger.")
        logging.getLogger("httpx").info("From a library.")
        print("From print.")
        sys.stdout.write("Without a line's end.")  # Which another job's output could split.
        Gate().perform()


@pytest.mark.parametrize("flags", [[], ["-u"]])
def test_a_jobs_output_appears_at_once(jobworker, flags):
    Talk().enqueue()
    worker = jobworker(
        env={"PYTHONUNBUFFERED": ""}, program=[sys.executable, *flags, "-m", "django"]
    )
    wait_at_gate()
    assert "From the job's logger." in worker.output
    assert "From print." in worker.output
    assert "Without a line's end." not in worker.output
    assert "From a library." not in worker.output


def script(tmp_path, *lines):
    (path := tmp_path / "manage.py").write_text(
        "import os, sys\n"
        "sys.path.insert(0, os.getcwd())\n"
        "from django.core import management\n"
        "if __name__ == '__main__':\n" + "".join(f"    {line}\n" for line in lines)
    )
    return [sys.executable, path]


RUN = "management.execute_from_command_line()"


def test_errors_are_logged_although_logging_disables_existing_loggers(jobworker, tmp_path):
    Fail(label="lost?").enqueue()
    program = script(tmp_path, "import django_jobgroups", RUN)
    worker = jobworker("--burst", program=program, settings={"LOGGING": {"version": 1}})
    assert worker.wait() == 0
    assert "PermanentError: lost?" in worker.output


class TellSetUp(Job):
    def perform(self):
        note(getattr(sys, "set_up", "nothing"))


def test_what_manage_py_sets_up_holds_for_jobs(jobworker, tmp_path):
    """django-configurations and many tracing libraries depend on that."""
    TellSetUp().enqueue()
    assert jobworker("--burst", program=script(tmp_path, "sys.set_up = 'it'", RUN)).wait() == 0
    assert notes() == ["it"]


def test_a_script_can_call_the_command(jobworker, tmp_path):
    Note(label="ran").enqueue()
    lines = "del sys.argv[1:]", "import django", "django.setup()", "print('once')"
    call = "management.call_command('jobworker', burst=True)"
    worker = jobworker(program=script(tmp_path, *lines, call))
    assert (worker.wait(), notes(), worker.output.count("once")) == (0, ["ran"], 1)


def test_one_stop_that_is_delivered_twice_keeps_its_grace_period(caplog):
    caplog.set_level(logging.INFO, "django_jobgroups")
    supervisor = Supervisor(WorkerConfig(grace=25))
    supervisor.request_stop()
    supervisor.request_stop()
    assert caplog.messages == ["Stopping; running jobs have 25 s to finish."]


@pytest.fixture
def as_pid_1():
    prefix = ["unshare", "--pid", "--fork", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("This user cannot make a PID namespace.")
    return [*prefix, sys.executable, "-m", "django"]


class Orphan(Job):
    def perform(self):
        subprocess.run(["sh", "-c", "true &"], check=True)


def test_as_pid_1_it_collects_orphans(jobworker, as_pid_1):
    Orphan().enqueue()
    worker = jobworker(program=as_pid_1)
    eventually(lambda: not JobRecord.objects.exists())
    [supervisor] = psutil.Process(worker.process.pid).children()
    eventually(lambda: len(supervisor.children()) == 2)  # The process, and its group's guard.


def test_as_pid_1_it_obeys_a_stop_while_the_project_loads(jobworker, as_pid_1, tmp_path):
    (tmp_path / "slow.py").write_text("import time\nprint('loading')\ntime.sleep(3600)")
    env = {"TEST_JOB_MODULES": "slow", "PYTHONPATH": str(tmp_path)}
    worker = jobworker(program=as_pid_1, env=env)
    worker.wait_for_output("loading")
    psutil.Process(worker.process.pid).children()[0].send_signal(signal.SIGTERM)
    assert worker.wait() == 0
