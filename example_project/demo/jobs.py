"""Made-up background traffic, so that the admin's charts and history have real runs to show."""

import asyncio
import random
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from django_jobgroups import Job, Limit, enqueue_many
from django_jobgroups.models import Schedule

SHOPS = ("alder", "birch", "cedar")


class DeliverWebhook(Job):
    shop: str
    order: int

    class Meta:
        queue = "webhooks"
        max_attempts = 2
        expires_after = timedelta(minutes=1)  # A later demo starts with no backlog.

    async def perform(self) -> None:
        await asyncio.sleep(random.lognormvariate(-2.5, 0.7))
        if random.random() < (0.3 if self.shop == "cedar" else 0.02):
            raise ConnectionError(f"The shop {self.shop} did not answer.")


class UpdateStock(Job):
    """A shop's updates go out in order, and all shops share the warehouse's quota."""

    shop: str
    change: int

    class Meta:
        queue = "stock"
        expires_after = timedelta(minutes=1)

    def limited_by(self) -> list[Limit]:
        return [Limit(f"shop:{self.shop}", ordered=True), Limit("warehouse", rate="2/s")]

    async def perform(self) -> None:
        await asyncio.sleep(random.uniform(0.2, 0.8))


class CountStock(Job):
    def perform(self) -> None:
        enqueue_many(
            UpdateStock(shop=shop, change=random.randint(-5, 5)) for shop in SHOPS for _ in range(6)
        )


@contextmanager
def counting_stock() -> Iterator[None]:
    """A schedule for as long as the demo runs."""
    entry = {"job": f"{__name__}.CountStock", "every": timedelta(seconds=10), "enabled": True}
    schedule, _ = Schedule.objects.update_or_create(name="Count the stock", defaults=entry)
    CountStock().enqueue()
    try:
        yield
    finally:
        schedule.delete()


def take_orders() -> None:
    enqueue_many(
        DeliverWebhook(shop=random.choice(SHOPS), order=random.randrange(10_000, 100_000))
        for _ in range(random.randint(0, 12))
    )
