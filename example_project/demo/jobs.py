"""Made-up background traffic, so that the admin's charts and history have real runs to show."""

import asyncio
import random
from datetime import timedelta

from django_jobgroups import Job, enqueue_many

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


def take_orders() -> None:
    enqueue_many(
        DeliverWebhook(shop=random.choice(SHOPS), order=random.randrange(10_000, 100_000))
        for _ in range(random.randint(0, 12))
    )
