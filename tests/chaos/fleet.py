"""The workers, and the faults that befall them and their database."""

import itertools
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from random import Random
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM, Signals

import psutil
from django.db import connection
from django.db.models import QuerySet

from django_jobgroups import models
from example_project.localdb import Cluster

PROCESSES_BY_WORKER = [1, 1, 2]

# About twice WORKER_TIMEOUT, so that some frozen workers are presumed dead and others are not.
LONGEST_FREEZE_SECONDS = 4.5


class Worker:
    def __init__(self, processes: int, log_path: Path) -> None:
        self._command = [sys.executable, "-m", "django", "jobworker", f"--processes={processes}"]
        self._log_path = log_path
        self.start()

    def start(self) -> None:
        with self._log_path.open("a") as log:
            self.supervisor = psutil.Popen(
                [*self._command, "--threads=2", "--grace=1"], stdout=log, stderr=subprocess.STDOUT
            )

    def children(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return [c for c in self.supervisor.children() if "--skip-checks" in c.cmdline()]
        return []

    def rows(self) -> QuerySet[models.Worker]:
        return models.Worker.objects.filter(pid=self.supervisor.pid)

    def is_busy(self) -> bool:
        running = models.JobRecord.objects.filter(state="running")
        return running.filter(worker_id__in=self.rows().values("pk")).exists()

    def everyone(self) -> list[psutil.Process]:
        return [self.supervisor, *self.children()]


def send(signal: Signals, processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal)


# A fault yields the seconds to wait before its next step.
Steps = Iterator[float]


class Fleet:
    def __init__(self, cluster: Cluster, dice: Random, log_path: Path) -> None:
        self.faults: Counter[str] = Counter()
        self._cluster = cluster
        self._dice = dice
        self._workers = [Worker(processes, log_path) for processes in PROCESSES_BY_WORKER]
        self._under_way: dict[Worker, tuple[float, Steps]] = {}
        kinds: list[Callable[[Worker], Steps]] = [
            self.kill_process,
            self.kill_supervisor,
            self.kill_worker,
            self.stop_worker,
            self.freeze_process,
            self.freeze_supervisor,
            self.freeze_worker,
            self.drop_connections,
            self.restart_database,
            self.crash_database,
        ]
        # Shuffled rounds, so that even a short run meets every kind.
        self._deck = itertools.chain.from_iterable(
            dice.sample(kinds, len(kinds)) for _ in itertools.count()
        )

    def inject(self) -> bool:
        """Begin the next fault, unless it has to wait for a worker with something to lose."""
        has_work = models.JobRecord.objects.filter(state="ready").exists()
        untroubled = [worker for worker in self._workers if worker not in self._under_way]
        if not (able := [worker for worker in untroubled if worker.is_busy() or not has_work]):
            return False
        worker, fault = self._dice.choice(able), next(self._deck)
        self.faults[fault.__name__.replace("_", " ")] += 1
        self._under_way[worker] = (0, fault(worker))
        self.tend()
        return True

    def tend(self) -> None:
        """Take the steps that are due, and restart ended workers as a service manager would."""
        for worker, (due_at, steps) in list(self._under_way.items()):
            if due_at <= time.monotonic():
                del self._under_way[worker]
                if (seconds := next(steps, None)) is not None:
                    self._under_way[worker] = (time.monotonic() + seconds, steps)
        for worker in self._workers:
            if worker.supervisor.poll() is not None:
                worker.start()

    def is_calm(self) -> bool:
        return not self._under_way

    def destroy(self) -> None:
        for worker in self._workers:
            send(SIGKILL, worker.everyone())
            worker.supervisor.wait()

    def kill_process(self, worker: Worker) -> Steps:
        send(SIGKILL, worker.children()[:1])
        yield 0.5

    def kill_supervisor(self, worker: Worker) -> Steps:
        send(SIGKILL, [worker.supervisor])
        yield 1

    def kill_worker(self, worker: Worker) -> Steps:
        send(SIGKILL, worker.everyone())
        yield 1

    def stop_worker(self, worker: Worker) -> Steps:
        send(SIGTERM, worker.everyone())
        yield 1

    def freeze_process(self, worker: Worker) -> Steps:
        yield from self._freeze(worker.children()[:1])

    def freeze_supervisor(self, worker: Worker) -> Steps:
        yield from self._freeze([worker.supervisor])

    def freeze_worker(self, worker: Worker) -> Steps:
        """Until it is presumed dead. Its processes thaw first, to act on their old claims."""
        send(SIGSTOP, [worker.supervisor])
        yield 0.2
        send(SIGSTOP, worker.children())
        # If every worker freezes like this, nobody is left to reap them.
        thaw_by = time.monotonic() + 3 * LONGEST_FREEZE_SECONDS
        while worker.rows().exists() and time.monotonic() < thaw_by:
            yield 0.1
        yield self._dice.uniform(0, 0.5)
        send(SIGCONT, worker.children())
        yield 1
        send(SIGCONT, [worker.supervisor])

    def drop_connections(self, _: Worker) -> Steps:
        with connection.cursor() as cursor:
            cursor.execute(
                """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                   WHERE starts_with(application_name, 'jobworker') AND random() < 0.5"""
            )
        yield 0.2

    def restart_database(self, _: Worker) -> Steps:
        self._cluster.restart("fast")
        connection.close()
        yield 0.2

    def crash_database(self, _: Worker) -> Steps:
        self._cluster.stop("immediate")
        time.sleep(self._dice.choice([0, 0, 0, 2.5]))
        self._cluster.start()
        connection.close()
        yield 0.2

    def _freeze(self, processes: list[psutil.Process]) -> Steps:
        send(SIGSTOP, processes)
        yield self._dice.uniform(0.5, LONGEST_FREEZE_SECONDS)
        send(SIGCONT, processes)
