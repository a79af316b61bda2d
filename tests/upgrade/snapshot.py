"""Print the rows of a queue in every condition, as the installed release stores them.

For a new release, run ``python -m tests.upgrade.snapshot > tests/upgrade/VERSION.sql``.
"""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from datetime import timedelta

import django
import environ
from django.core.management import call_command

from example_project import localdb
from tests.backend.framework import tasks_setting
from tests.support.processes import ROOT
from tests.support.waiting import eventually

SETTINGS = {
    "INSTALLED_APPS": [
        "django.contrib.auth",
        "django.contrib.contenttypes",
        "django_jobgroups",
        "tests.upgrade",
    ],
    "ROOT_URLCONF": None,
    "TASKS": tasks_setting(),
    "JOBGROUPS": {
        "KEEP_FINISHED": {"seconds": 36_500 * 86_400},
        "RATE_LIMITS": {"limited": "100/s"},
        "SCHEDULE": {
            "yearly": {
                "job": "tests.upgrade.jobs.double",
                "cron": "@yearly",
                "arguments": {"number": 0},
            }
        },
    },
}


@contextmanager
def worker(*args):
    command = [sys.executable, "-m", "django", "jobworker", *args]
    with subprocess.Popen(command, start_new_session=True, stdout=sys.stderr) as process:
        yield process
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


def fill():
    from django.contrib.auth.models import Group

    from django_jobgroups import signals
    from django_jobgroups.backend import as_job
    from django_jobgroups.models import JobGroup, JobRecord
    from tests.upgrade.jobs import AtomicStep, Payment, Price, Step, Total, double, rich

    def group(name, *jobs, queue=None, **options):
        callbacks = {
            "on_completion_job": Step(label=f"{name} completed"),
            "on_cancellation_job": Step(label=f"{name} cancelled"),
        }
        with JobGroup.objects.open(name=name, **{**callbacks, **options}) as opened:
            opened.enqueue_many(jobs, queue=queue)
        return opened

    def running():
        return JobRecord.objects.filter(state="running")

    signals.job_enqueuing.connect(lambda metadata, **_: metadata.update(user="ann"), weak=False)
    double.enqueue(21)
    double.enqueue(-1)
    Price(cents=150).enqueue()
    for before in ("raise", "fail", "snooze"):
        Step(label=f"did {before}", before=before).enqueue()
    Step(label="limited").enqueue(queue="limited")
    first = group("first", Step(label="first 1"))
    with JobGroup.objects.open(name="second", after=[first], on_completion_job=Total()) as second:
        second.enqueue_many([Price(cents=100), as_job(double, 1)])
        second.enqueue(Price(cents=25), queue="later")
    group("third", AtomicStep(label="third 1"), after=[second])
    group("held", Step(label="held 1", before="fail"), Step(label="held 2"))
    group("continued", Step(label="continued 1", before="fail"), failure_policy="continue")
    group("blocked", Step(label="blocked 1"), blocked=True)
    group("narrow", *(Step(label=f"narrow {n}") for n in (1, 2)), queue="later", max_concurrency=1)
    group("ended", on_completion_job_options={"queue": "later"})
    JobGroup.objects.create(name="open", on_completion_job=Step(label="open completed"))
    with worker("--burst", "--queues=default,limited") as burst:
        burst.wait()

    Step(label="crashed", before="crash").enqueue(queue="crash")
    with worker("--queues=crash"):
        eventually(running().filter(quarantined=True).exists)
    for kind in (Step, AtomicStep, Payment):
        kind(label=f"running {kind.__name__}", before="hang").enqueue(queue="hang")
    cancelling = group("cancelling", Step(label="never", before="hang"), queue="hang")
    with worker("--queues=hang"):
        eventually(lambda: running().count() == 5 and running().filter(interruption="started"))
    cancelling.cancel("No longer wanted.")

    double.enqueue(4)
    rich(Group.objects.create(name="team")).enqueue()
    Step(label="unique").enqueue(unique_key="product:1")
    Step(label="tomorrow").enqueue(run_after=timedelta(days=1))


def fill_with_trees_and_controls():
    """What 0.2.0 has added. It comes last, so that the other rows keep their ids."""
    from django_jobgroups import Limit, controls
    from django_jobgroups.models import JobGroup, JobRecord, Schedule
    from tests.upgrade.jobs import Branch, Resuming, Step
    from tests.upgrade.newer_jobs import Address, Wrapping

    def group(name, *jobs, **options):
        callbacks = {
            "on_completion_job": Step(label=f"{name} completed"),
            "on_cancellation_job": Step(label=f"{name} cancelled"),
        }
        made = JobGroup.objects.create(name=name, **callbacks, **options)
        made.enqueue_many(jobs, queue="new")
        return made

    root = group("root", Step(label="root 1"))
    root.enqueue(Branch(label="branch"), queue="later")
    done = group("done child", Step(label="done child 1"), parent=root)
    failing = group("failing child", Step(label="failing child 1", before="fail"), parent=root)
    stage = group("next child", Step(label="next child 1"), parent=root, after=[failing])
    blocked = group("blocked child", parent=root, blocked=True)
    grandchild = group("grandchild", Step(label="grandchild 1"), parent=blocked)
    for each in (done, failing, stage, grandchild, blocked, root):
        each.mark_queueing_complete()

    in_order = {"queue": "new", "limit": Limit("account", ordered=True)}
    Step(label="ordered 1", before="fail").enqueue(**in_order)
    Step(label="ordered 2").enqueue(**in_order)
    for number in (1, 2):
        Step(label=f"rated {number}").enqueue(queue="new", limit=Limit("crm", rate="1/d"))
    controls.set_limit(key="overridden", concurrency=1, reason="Busy.", by="ann")
    controls.pause(key="paused", reason="Incident.", by="ann")
    Step(label="paused key").enqueue(queue="new", limit=Limit("paused"))
    controls.pause(job=Wrapping)
    Wrapping(address=Address(Street="High St"), then=Step(label="inner")).enqueue(queue="new")
    Resuming().enqueue(queue="new")
    Step(label="in time").enqueue(queue="later", expires_after=timedelta(days=36_000))
    entry = {"job": "tests.upgrade.jobs.Step", "arguments": {"label": "scheduled"}}
    Schedule.objects.create(name="rare", every=timedelta(days=36_000), overlap=False, **entry)
    Schedule.objects.create(name="off", cron="* * * * *", enabled=False, **entry)

    with worker("--queues=new") as running:
        eventually(lambda: JobRecord.objects.filter(parked=True))
        eventually(JobRecord.objects.filter(queue="new", state="scheduled").exists)
        eventually(lambda: JobRecord.objects.filter(queue="new", state="failed").count() == 2)
        eventually(lambda: done.wait(0))
        running.terminate()
        running.wait()
    Step(label="too late").enqueue(expires_after=timedelta(milliseconds=1))


def dump():
    from django.db import connection

    tables = [name for name in connection.introspection.table_names() if "jobgroups_" in name]
    with connection.cursor() as cursor:
        cursor.execute("UPDATE jobgroups_worker SET host = 'worker-1'")
        cursor.execute("UPDATE jobgroups_attempt SET worker = 'worker-1:1'")
        for table in ["auth_group", *tables]:
            for (row,) in cursor.execute(f"SELECT to_json(t)::text FROM {table} AS t").fetchall():
                insert = (
                    f"INSERT INTO {table} SELECT * FROM json_populate_record(NULL::{table}, %s);"
                )
                print(cursor.mogrify(insert, [row.replace(f"{ROOT}/", "")]))
        sequences = """SELECT sequencename::text, last_value FROM pg_sequences
                       WHERE sequencename ~ '^(jobgroups|auth_group_id)' AND last_value > 0"""
        for row in cursor.execute(sequences).fetchall():
            print(cursor.mogrify("SELECT setval(%s, %s);", row))


if __name__ == "__main__":
    with localdb.temporary_url() as url:
        databases = {"default": environ.Env.db_url_config(url)}
        os.environ.update(
            DJANGO_SETTINGS_MODULE="tests.settings",
            TEST_SETTINGS=json.dumps({**SETTINGS, "DATABASES": databases}),
            TEST_BEFORE_UPGRADE="1",
        )
        django.setup()
        call_command("migrate", verbosity=0)
        fill()
        fill_with_trees_and_controls()
        dump()
