"""A job for every place where code runs for a job. Each looks whose data it reaches there."""

import asyncio
import os
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import tenancy
from asgiref.sync import async_to_sync, sync_to_async
from django.db import transaction
from django.dispatch import receiver

from django_jobgroups import Job, Limit, Snooze, hooks, signals
from shop.models import Product
from shop.witness import look, look_on_loop, note, write

tenancy.carrier  # noqa: B018  (A recipe connects its receivers as it is imported.)

left_open = []


@dataclass
class Loaded:
    place: str
    owner: str

    def __post_init__(self):
        look(self.place, self.owner)


class Owned(Job):
    owner: str

    class Meta:
        max_attempts = 1

    def look(self, place):
        look(f"{self.prefix()}{place}", self.owner)

    def prefix(self):
        return ""


class Plain(Owned):
    place: str

    def perform(self):
        self.look(self.place)


class Hooked(Owned):
    """It also has every signal looked at."""

    product: Product
    loaded: Loaded
    fails: bool = False

    def limited_by(self):
        return Limit("reports")

    @hooks.around_job_attempt
    def around(self):
        self.look("around, before")
        try:
            yield
        finally:
            self.look("around, after")

    @hooks.before_job_attempt
    def before(self):
        self.look("before")

    def perform(self):
        note("model argument", self.owner, [self.product.tenant])
        self.look("perform")
        if self.fails:
            raise ValueError
        Plain(owner=self.owner, place="follow-up").enqueue()

    def on_success(self):
        self.look("on_success")

    def on_error(self, error):
        self.look("on_error")

    def on_failure(self, error):
        self.look("on_failure")
        write(f"{self.prefix()}failure", self.owner)

    @hooks.after_job_attempt
    def after(self):
        self.look("after")


class AsyncHooked(Hooked):
    def prefix(self):
        return "async "

    async def perform(self):
        await look_on_loop("async perform", self.owner)
        await asyncio.sleep(0.01)
        await sync_to_async(self.look)("sync_to_async")
        await sync_to_async(self.look, thread_sensitive=False)("sync_to_async, any thread")
        await asyncio.to_thread(self.look, "to_thread")
        await asyncio.get_running_loop().run_in_executor(None, self.look, "run_in_executor")
        await asyncio.gather(*(look_on_loop("async subtask", self.owner) for _ in range(2)))
        if self.fails:
            raise ValueError
        await Plain(owner=self.owner, place="async follow-up").aenqueue()


class WithAsyncHook(Plain):
    def perform(self):
        super().perform()
        async_to_sync(asyncio.to_thread)(self.look, "async_to_sync's to_thread")
        asyncio.run(asyncio.to_thread(self.look, "asyncio.run's to_thread"))

    async def on_success(self):
        await look_on_loop("async hook of a sync job", self.owner)
        await asyncio.to_thread(self.look, "async hook's to_thread")


class Committing(Owned):
    class Meta:
        atomic = True

    def perform(self):
        transaction.on_commit(partial(self.look, "on_commit"))


class Inspecting(Owned):
    products: list[Product]

    def perform(self): ...


class Snoozing(Owned):
    def perform(self):
        write("before a snooze", self.owner)
        raise Snooze(timedelta(days=1))


class Charging(Owned):
    class Meta:
        at_most_once = True

    def perform(self):
        write("charged", self.owner)
        raise ValueError


class Crashing(Owned):
    def perform(self):
        os._exit(1)

    def on_failure(self, error):
        self.look("on_failure after a crash")


@dataclass
class Report:
    product: Product
    loaded: Loaded


class Reporting(Owned):
    class Meta:
        keep_result = True

    def perform(self) -> Report:
        own = Product.objects.get(name="own", tenant=self.owner)
        return Report(own, Loaded("result", self.owner))


class Untidy(Job):
    """It has no tenant, enters one, and never leaves it."""

    intruder: str

    def perform(self):
        self.note_what_it_found()
        left_open.append(block := tenancy.acting_for(self.intruder))
        block.__enter__()

    def note_what_it_found(self):
        note("no tenant", "nobody", [repr(tenancy.carrier.capture()).replace("None", "nobody")])


class AsyncUntidy(Untidy):
    async def perform(self):
        await sync_to_async(super().perform)()
        await asyncio.sleep(0.01)
        await sync_to_async(self.look_again)()

    def look_again(self):
        note("its own choice", self.intruder, [*tenancy.own_rows(), *tenancy.signs()])


def owner_of(context):
    return {"de": "acme", "fr": "globex"}[context.metadata["language"]]


def look_at(signal_name):
    def at_job(sender, job, context=None, **kwargs):
        # If the carriers cannot be entered, the error is reported outside them, with no job.
        if issubclass(sender, Hooked) and (job or signal_name == "job_started"):
            prefix = "async " * (sender is AsyncHooked and bool(context))
            look(f"{prefix}{signal_name}", job.owner if job else owner_of(context))

    def at_group(group, **kwargs):
        look(signal_name, group.key)

    receiver = at_job if signal_name.startswith("job") else at_group
    getattr(signals, signal_name).connect(receiver, weak=False)


for step in ("enqueued", "started", "succeeded", "errored", "failed", "finished"):
    look_at(f"job_{step}")
for step in ("blocked", "unblocked", "completed", "cancelled"):
    look_at(f"group_{step}")


@receiver(signals.job_succeeded, sender=Committing)
async def look_in_an_async_receiver(job, **kwargs):
    await look_on_loop("async receiver", job.owner)
    await asyncio.to_thread(look, "async receiver's to_thread", job.owner)
