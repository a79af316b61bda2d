import asyncio
import os
import sys
import threading

from asgiref.sync import sync_to_async

from django_jobgroups import current_job
from tests.backend.framework import task
from tests.testapp.models import note, notes


@task
def add(a, b):
    return a + b


@task
def echo(*args, **kwargs):
    return args, kwargs


@task
def record(label):
    note(label)


@task(priority=7)
def urgent():
    pass


@task
def explode(message="boom"):
    raise ValueError(message)


@task
def leave():
    sys.exit(3)


@task
def return_a_set():
    return {1}


@task
async def double(number):
    await asyncio.sleep(0)
    return 2 * number


@task
async def explode_later():
    await sync_to_async(note)("before the error")
    raise KeyError("async")


@task(takes_context=True)
def introspect(context, label):
    result = context.task_result
    return {
        "attempt": context.attempt,
        "id": result.id,
        "status": result.status,
        "args": result.args,
        "priority": result.task.priority,
        "has_started": result.enqueued_at <= result.started_at,
    }


@task(takes_context=True)
def succeed_at(context, attempt):
    assert context.attempt == current_job().attempt
    if context.attempt < attempt:
        raise ValueError(f"attempt {context.attempt}")
    return context.attempt


@task
def crash_once():
    if not notes("crashed"):
        note("crashed")
        os._exit(1)
    return "recovered"


@task
def hang():
    while True:
        threading.Event().wait(0.01)


@task
async def hang_asynchronously():
    await asyncio.Event().wait()


def not_a_task():
    note("called")


@task
def record_and_explode(label):
    note(label)
    raise ValueError(label)
