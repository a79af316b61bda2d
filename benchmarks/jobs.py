"""This project's jobs, where `jobworker` looks for them."""

import os
from pathlib import Path

from django.dispatch import receiver

from benchmarks import tally
from django_jobgroups import Job, PermanentError, signals


class NoOp(Job):
    number: int

    def perform(self) -> None:
        tally.no_op(self.number)


class AtomicNoOp(NoOp):
    class Meta:
        atomic = True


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
