"""The workers, kept running as a service manager would."""

import os
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from signal import SIGKILL, Signals

import psutil
from django.db.models import QuerySet

from django_jobgroups import models
from tests.chaos import journal
from tests.chaos.liveness import Liveness

PROCESSES_BY_ROUTE = {"direct": 2, "relayed": 1, "pooled": 1}
SHARED_QUEUES = ["default", "limited"]


class Worker:
    def __init__(self, route: str, url: str) -> None:
        self.own_queue = route
        self.liveness = Liveness(self.own_queue)
        self._environment = {**os.environ, "CHAOS_ROUTE": route, "CHAOS_DATABASE_URL": url}
        self._command = [
            *(sys.executable, "-m", "django", "jobworker", "--threads=3", "--grace=1"),
            f"--processes={PROCESSES_BY_ROUTE[route]}",
            f"--queues={','.join([*SHARED_QUEUES, self.own_queue])}",
        ]
        self.start()

    def start(self) -> None:
        with journal.path_of("workers.log").open("a") as log:
            self.supervisor = psutil.Popen(
                self._command, env=self._environment, stdout=log, stderr=subprocess.STDOUT
            )

    def children(self) -> list[psutil.Process]:
        """Without the guards, which end each process's group when the supervisor dies."""
        found = []
        with suppress(psutil.Error):
            for child in self.supervisor.children():
                with suppress(psutil.Error):
                    found += [child] if "--skip-checks" in child.cmdline() else []
        return found

    def everyone(self) -> list[psutil.Process]:
        return [self.supervisor, *self.children()]

    def is_starting(self) -> bool:
        """Whether a process is busy with its imports, which a loaded machine draws out."""
        with suppress(psutil.Error):
            return any(p.num_threads() == 1 and p.status() == "running" for p in self.everyone())
        return False

    def rows(self) -> QuerySet[models.Worker]:
        return models.Worker.objects.filter(pid=self.supervisor.pid)

    def is_busy(self) -> bool:
        running = models.JobRecord.objects.filter(state="running", queue__in=SHARED_QUEUES)
        return running.filter(worker_id__in=self.rows().values("pk")).exists()


class Fleet:
    def __init__(self, urls: dict[str, str]) -> None:
        self.workers = [Worker(route, url) for route, url in urls.items()]
        self._tended_at = time.monotonic()

    def tend(self) -> None:
        before, self._tended_at = self._tended_at, time.monotonic()
        for worker in self.workers:
            if worker.supervisor.poll() is not None:
                worker.start()
            if worker.liveness.is_in_doubt() and worker.is_starting():
                worker.liveness.deduct(self._tended_at - before)
            worker.liveness.tend()

    def has_worked_since(self, moment: float) -> bool:
        return all(worker.liveness.proven_at > moment for worker in self.workers)

    @contextmanager
    def excused(self) -> Iterator[None]:
        with ExitStack() as stack:
            for worker in self.workers:
                stack.enter_context(worker.liveness.excused())
            yield

    def close(self) -> None:
        for worker in self.workers:
            worker.liveness.note_wait()
            send(SIGKILL, worker.everyone())
            worker.supervisor.wait()


def send(signal: Signals, processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal)
