"""Celery on a private Redis, in one process, with unlimited prefetch and no worker chatter.

Redis keeps nothing on disk here, so unlike the others Celery pays for no durability.
"""

import os
import socket
import subprocess

from celery import Celery, chord  # type: ignore[import-untyped]
from celery.result import AsyncResult  # type: ignore[import-untyped]
from redis import Redis
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from benchmarks import tally
from benchmarks.contenders import Contender

app = Celery(__name__, fixups=[])
app.conf.worker_prefetch_multiplier = 0


@app.task(name="no_op")  # type: ignore[untyped-decorator]
def no_op(number: int) -> None:
    tally.no_op(number)


class CeleryOnRedis(Contender):
    worker_command = (
        *("celery", f"--app={__name__}", "worker", "--pool=solo"),
        *("--without-gossip", "--without-mingle", "--without-heartbeat"),
    )
    backlog = 5_000

    def install(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as unused:
            port = unused.getsockname()[1]
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        server = subprocess.Popen(command, cwd=os.environ["BENCHMARK_FOLDER"])
        self.cleanup.enter_context(server)
        self.cleanup.callback(server.terminate)
        Redis("127.0.0.1", port, retry=Retry(ConstantBackoff(0.05), retries=100)).ping()
        url = f"redis://127.0.0.1:{port}"
        os.environ.update(CELERY_BROKER_URL=url, CELERY_RESULT_BACKEND=url)
        self.results: list[AsyncResult] = []
        # A result that is freed later would try to reach the stopped server.
        self.cleanup.callback(self.results.clear)

    def enqueue_each(self, numbers: range) -> None:
        self.results.extend(no_op.delay(number) for number in numbers)

    def enqueue_many(self, numbers: range) -> None:
        self.enqueue_each(numbers)

    def enqueue_with_callback(self, numbers: range, callback: int) -> None:
        self.results.append(chord([no_op.s(number) for number in numbers])(no_op.si(callback)))

    def unfinished(self) -> int:
        return sum(not result.successful() for result in self.results)
