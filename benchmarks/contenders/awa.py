"""awa, whose core is Rust, with jobs that hand an insert through the ORM to a thread."""

import asyncio
import os
from dataclasses import dataclass

import awa

from benchmarks.contenders import Contender
from benchmarks.writing import writer_for_a_peer

URL = os.environ["BENCHMARK_DATABASE_URL"]
JOBS_AT_ONCE = 200  # 32 and 1,000 are no faster.


@dataclass
class AddProduct:
    number: int


async def work() -> None:
    client, write = awa.AsyncClient(URL), writer_for_a_peer()

    @client.task(AddProduct)
    async def add_product(job: "awa.Job[AddProduct]") -> None:
        await write(job.args.number)

    await client.start([("default", JOBS_AT_ONCE)])
    await asyncio.Event().wait()


class Awa(Contender):
    worker_command = (__name__,)
    backlog = 10_000

    def install(self) -> None:
        self.client = awa.Client(URL)
        self.cleanup.callback(self.client.close)
        self.client.migrate()
        self.client.install_queue_storage()

    def enqueue_each(self, numbers: range) -> None:
        for number in numbers:
            self.client.insert(AddProduct(number))

    def enqueue_many(self, numbers: range) -> None:
        self.client.enqueue_many_copy([AddProduct(number) for number in numbers])

    def unfinished(self) -> int:
        return sum(stat.available + stat.running for stat in self.client.queue_stats())

    def prepare_to_drain(self) -> None:
        self.database.execute("ANALYZE")


if __name__ == "__main__":
    asyncio.run(work())
