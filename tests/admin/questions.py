"""Changing things between a confirmation's question and its answer."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from django.db import connection, connections, transaction

from django_jobgroups.models import JobGroup, JobRecord
from tests.admin.pages import history
from tests.admin.test_safety import everything
from tests.support.internals import Errored
from tests.support.queue import FAILED, OOPS, finish

CHANGED = "this has changed since you were asked"
PATIENCE = 30


def asks_again(question, notice=CHANGED, **typed):
    before = everything()
    again = question.confirm(**typed)
    assert everything() == before
    assert notice in again.text
    assert history() == []
    return again


def select_all(page, action):
    page.forms[-1].hidden["select_across"] = ["1"]
    return page.run(action, JobGroup(pk=0))


def open_group(*jobs, **options):
    group = JobGroup.objects.create(name="Products", **options)
    group.enqueue_many(jobs)
    return group


def fail(*claims, delay=None):
    for claim in claims:
        finish([claim], FAILED if delay is None else Errored(OOPS, delay))


def states():
    return list(JobGroup.objects.order_by("pk").values_list("state", flat=True))


def job_ids():
    return set(JobRecord.objects.values_list("pk", flat=True))


def in_thread(function):
    try:
        return function()
    finally:
        connections.close_all()


@contextmanager
def uncommitted(change):
    """Another connection makes the change, and commits when the block ends or calls ``commit``."""
    made, may_commit = Event(), Event()

    def hold():
        with transaction.atomic():
            change()
            made.set()
            assert may_commit.wait(PATIENCE)

    with ThreadPoolExecutor(1) as pool:
        holder = pool.submit(in_thread, hold)
        try:
            assert made.wait(PATIENCE)
            yield may_commit.set
        finally:
            may_commit.set()
            holder.result()


def confirm_during(question, change):
    """The change commits once the answer waits for its locks."""
    with uncommitted(change) as commit, ThreadPoolExecutor(1) as pool:
        answer = pool.submit(in_thread, question.confirm)
        with connection.cursor() as cursor:
            while not answer.done():
                if cursor.execute("SELECT FROM pg_locks WHERE NOT granted").fetchall():
                    break
        commit()
        return answer.result()
