"""pgqueuer on asyncpg and uvloop, with a pool, large batches and its autovacuum settings.

Its tables stay logged, as by default: unlogged ones lose their jobs in a crash.
"""

import asyncio
import os
import sys
from collections.abc import Sequence
from typing import ClassVar

import asyncpg  # type: ignore[import-untyped]
import uvloop
from pgqueuer import AsyncpgDriver, Job, PgQueuer, Queries

from benchmarks import tally
from benchmarks.contenders import Contender
from benchmarks.writing import writer_for_a_peer

URL = os.environ["BENCHMARK_DATABASE_URL"]
CHUNK = 5_000


async def work() -> None:
    async with asyncpg.create_pool(URL) as pool:
        queuer = PgQueuer.from_asyncpg_pool(pool)

        # It takes only coroutines, which hand sync code to a thread.
        @queuer.entrypoint("sync")
        async def sync(job: Job) -> None:
            await asyncio.to_thread(tally.no_op, int(job.payload or b""))

        @queuer.entrypoint("coroutine")
        async def coroutine(job: Job) -> None:
            tally.no_op(int(job.payload or b""))

        if "writing" in sys.argv:
            write = writer_for_a_peer()

            @queuer.entrypoint("writing")
            async def writing(job: Job) -> None:
                await write(int(job.payload or b""))

        await queuer.run(batch_size=1_000)


class Pgqueuer(Contender):
    worker_command: ClassVar[Sequence[str]] = (__name__,)
    backlog = 30_000
    entrypoint = "sync"

    def install(self) -> None:
        runner = self.cleanup.enter_context(asyncio.Runner(loop_factory=uvloop.new_event_loop))
        self.run = runner.get_loop().run_until_complete
        connection = self.run(asyncpg.connect(URL))
        self.cleanup.callback(lambda: self.run(connection.close()))
        self.queries = Queries(AsyncpgDriver(connection))
        self.run(self.queries.install())
        self.run(self.queries.optimize_autovacuum())

    def enqueue_each(self, numbers: range) -> None:
        async def enqueue() -> None:
            for number in numbers:
                await self.queries.enqueue(self.entrypoint, b"%d" % number)

        self.run(enqueue())

    def enqueue_many(self, numbers: range) -> None:
        for start in range(0, len(numbers), CHUNK):
            payloads: list[bytes | None] = [b"%d" % n for n in numbers[start : start + CHUNK]]
            count = len(payloads)
            self.run(self.queries.enqueue([self.entrypoint] * count, payloads, [0] * count))

    def unfinished(self) -> int:
        return self.count("pgqueuer")


class PgqueuerCoroutines(Pgqueuer):
    backlog = 50_000
    entrypoint = "coroutine"


class PgqueuerWriting(Pgqueuer):
    worker_command = (__name__, "writing")
    entrypoint = "writing"


if __name__ == "__main__":
    uvloop.run(work())
