"""The jobs that are scheduled, debounced, not to be repeated, or a tenant's own."""

import asyncio
import time

from asgiref.sync import sync_to_async

from django_jobgroups import Job, current_job
from tests.chaos import journal, tenants
from tests.chaos.models import Mark


class Tick(Job):
    entry: str

    class Meta:
        atomic = True

    def perform(self) -> None:
        time.sleep(0.1)
        Mark.objects.create(kind="tick", name=self.entry, number=current_job().id)


class Debounced(Job):
    key: str
    version: int

    class Meta:
        atomic = True

    def perform(self) -> None:
        Mark.objects.create(kind="version done", name=self.key, number=self.version)


class Once(Job):
    class Meta:
        at_most_once = keep_result = True

    def perform(self) -> None:
        journal.note("once", job_id=current_job().id)
        time.sleep(0.2)


class WriteAsTenant(Job):
    owner: str | None

    async def perform(self) -> None:
        seen = [tenants.current(), await asyncio.to_thread(tenants.current)]
        await asyncio.sleep(0.01)
        await sync_to_async(self.write)(seen)

    def write(self, seen: list[str | None]) -> None:
        is_right = {*seen, tenants.current()} == {self.owner}
        kind = "right tenant" if is_right else "wrong tenant"
        Mark.objects.create(kind=kind, number=current_job().id)
        tenants.switch_to("left behind")
