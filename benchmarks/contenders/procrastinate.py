"""procrastinate with concurrent jobs, batched defers, no history and no log line a job."""

import os

from procrastinate import App, PsycopgConnector
from procrastinate.types import JSONDict
from psycopg_pool import ConnectionPool

from benchmarks import tally
from benchmarks.contenders import Contender

URL = os.environ["BENCHMARK_DATABASE_URL"]
CHUNK = 5_000

app = App(connector=PsycopgConnector(conninfo=URL))


@app.task(name="no_op")
def no_op(number: int) -> None:
    tally.no_op(number)


class Procrastinate(Contender):
    worker_command = (__name__,)
    backlog = 1_500

    def install(self) -> None:
        # Its own pool checks the connection and opens a transaction for each job.
        pool = ConnectionPool(URL, open=True, kwargs={"autocommit": True})
        self.cleanup.enter_context(pool)
        self.cleanup.enter_context(app.open(pool))
        app.schema_manager.apply_schema()

    def enqueue_each(self, numbers: range) -> None:
        for number in numbers:
            no_op.defer(number=number)

    def enqueue_many(self, numbers: range) -> None:
        for start in range(0, len(numbers), CHUNK):
            chunk: list[JSONDict] = [{"number": n} for n in numbers[start : start + CHUNK]]
            no_op.batch_defer(*chunk)

    def unfinished(self) -> int:
        return self.count("procrastinate_jobs")


if __name__ == "__main__":
    app.run_worker(concurrency=8, delete_jobs="successful")
