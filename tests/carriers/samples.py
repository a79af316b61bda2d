"""Carriers and jobs for the tests that need no worker."""

import asyncio
import threading
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from datetime import timedelta

from asgiref.sync import sync_to_async

from django_jobgroups import Job, current_job
from django_jobgroups.carriers import Carrier
from tests.support.servers import query
from tests.testapp.models import note

ENTRY = {"job": f"{__name__}.Tell", "every": timedelta(hours=1)}

current = ContextVar("current", default=None)
request_id = ContextVar("request_id", default="-")
no_default = ContextVar("no_default")
local = threading.local()


@contextmanager
def acting_for(tenant):
    token = current.set(tenant)
    try:
        yield
    finally:
        current.reset(token)


def load(name):
    note(f"loaded {name} as {current.get()}")
    if name == "unreachable":
        query("SELECT 1 / 0")
    return None if name == "gone" else name


@contextmanager
def in_thread(value):
    earlier, local.value = getattr(local, "value", None), value
    try:
        yield
    finally:
        local.value = earlier


tenant = Carrier("tenant", capture=current.get, enter=acting_for, is_tenant=True)
loading = replace(tenant, load=load)
required = replace(tenant, required=True)
renamed = replace(tenant, name="other")
thread_bound = Carrier("local", capture=lambda: getattr(local, "value", None), enter=in_thread)
inner = Carrier(
    "inner", capture=lambda: 1, load=lambda _: f"within {current.get()}", enter=in_thread
)


class Tell(Job):
    class Meta:
        max_attempts = 2

    def perform(self):
        note(f"ran as {current.get()}")

    def on_failure(self, error):
        note("failed")


class TellAsync(Tell):
    def on_before(self):
        note("began")

    async def perform(self):
        await sync_to_async(super().perform)()
        with acting_for("chosen"):
            await sync_to_async(note)(f"then as {await asyncio.to_thread(current.get)}")


class Variables(Job):
    class Meta:
        keep_result = True

    def perform(self):
        return [request_id.get(), no_default.get(), current_job().metadata]
