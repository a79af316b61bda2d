"""DBOS: a queued workflow of one transaction, which writes a row exactly once.

Its partitioned queue runs no-op workflows, one at a time for each key.
"""

import os
import signal
import sys

from dbos import DBOS, DBOSClient, SQLAlchemyDatasource
from sqlalchemy import text

from benchmarks import tally
from benchmarks.contenders import Contender

URL = os.environ["BENCHMARK_DATABASE_URL"]
QUEUE, PARTITIONED = "products", "endpoints"


def launch(queues: list[str]) -> None:
    DBOS(config={"name": "benchmarks", "system_database_url": URL, "log_level": "WARNING"})
    datasource = SQLAlchemyDatasource.create(URL.replace("postgresql:", "postgresql+psycopg:"))

    @datasource.transaction()
    def insert(number: int) -> None:
        tally.no_op(number)
        statement = text("INSERT INTO benchmarks_product (number) VALUES (:number)")
        datasource.sql_session().execute(statement, {"number": number})

    @DBOS.workflow(name="add_product")
    def add_product(number: int) -> None:
        insert(number)

    DBOS.workflow(name="no_op")(tally.no_op)

    DBOS.listen_queues(queues)
    DBOS.launch()
    DBOS.register_queue(PARTITIONED, partition_concurrency=1, polling_interval_sec=0.02)
    DBOS.register_queue(QUEUE, worker_concurrency=200, polling_interval_sec=0.01)


class Dbos(Contender):
    worker_command = (__name__, QUEUE)
    backlog = 1_000

    def install(self) -> None:
        self.database.execute("CREATE TABLE benchmarks_product (id serial PRIMARY KEY, number int)")
        launch([])
        DBOS.destroy()
        self.client = DBOSClient(system_database_url=URL)
        self.cleanup.callback(self.client.destroy)

    def enqueue_each(self, numbers: range) -> None:
        for number in numbers:
            self.client.enqueue({"workflow_name": "add_product", "queue_name": QUEUE}, number)

    def enqueue_many(self, numbers: range) -> None:
        self.enqueue_each(numbers)

    def unfinished(self) -> int:
        return self.count("dbos.workflow_status WHERE status <> 'SUCCESS'")

    def prepare_to_drain(self) -> None:
        self.database.execute("ANALYZE")


class DbosPartitions(Dbos):
    worker_command = (__name__, PARTITIONED)
    backlog = 5_000

    def enqueue_each(self, numbers: range) -> None:
        for number in numbers:
            key = str(number % max(1, len(numbers) // 10))
            self.client.enqueue(
                {"workflow_name": "no_op", "queue_name": PARTITIONED, "queue_partition_key": key},
                number,
            )


if __name__ == "__main__":
    launch(sys.argv[1:])
    signal.pause()
