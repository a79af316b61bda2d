"""This project's jobs, where `jobworker` looks for them."""

import asyncio
import os
import time
from datetime import timedelta
from pathlib import Path

from django.dispatch import receiver

from benchmarks import tally
from benchmarks.models import Product
from django_jobgroups import Job, Limit, PermanentError, signals


class NoOp(Job):
    number: int

    def perform(self) -> None:
        tally.no_op(self.number)


class Nothing(Job):
    """For more jobs than the tally has room for."""

    def perform(self) -> None:
        pass


class AsyncNoOp(Job):
    number: int

    async def perform(self) -> None:
        tally.no_op(self.number)


def add_product(number: int) -> None:
    tally.no_op(number)
    Product.objects.create(number=number)


class AddProduct(NoOp):
    def perform(self) -> None:
        add_product(self.number)


class AddProductOnce(AddProduct):
    class Meta:
        atomic = True


class ReadProduct(Job):
    product: Product

    def perform(self) -> None:
        tally.no_op(self.product.number)


class Call(Job):
    product: Product

    async def perform(self) -> None:
        tally.no_op(self.product.number)
        await asyncio.sleep(1)
        await Product.objects.filter(pk=self.product.pk).aexists()


class OfKey(NoOp):
    key: int

    def limited_by(self) -> Limit:
        return Limit(f"endpoint:{self.key}", ordered=True)


class OfTenant(NoOp):
    tenant: int
    shared_places: int | None = None

    def limited_by(self) -> list[Limit]:
        shared = [Limit("crm", concurrency=self.shared_places)] if self.shared_places else []
        return [Limit(f"tenant:{self.tenant}", concurrency=5), *shared]


class Compute(Job):
    seconds: float

    def perform(self) -> None:
        until = time.thread_time() + self.seconds
        while time.thread_time() < until:
            sum(range(1000))


class Raise(NoOp):
    def perform(self) -> None:
        super().perform()
        raise ConnectionError("The other side is down.")

    def retry_delay(self, attempt: int) -> timedelta:
        return timedelta(days=1)


class Sleep(Job):
    number: int
    seconds: float

    def perform(self) -> None:
        tally.sleep(self.number, self.seconds)


class Fail(NoOp):
    def perform(self) -> None:
        super().perform()
        raise PermanentError("This job always fails.")


@receiver(signals.worker_started)
def note_started_worker(**kwargs: object) -> None:
    Path(os.environ["BENCHMARK_FOLDER"], f"worker-{os.getpid()}").touch()


def started_workers() -> int:
    return len(list(Path(os.environ["BENCHMARK_FOLDER"]).glob("worker-*")))
