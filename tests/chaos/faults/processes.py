"""Signals to a worker's processes. Each kill and stop meets a job whose program is running."""

import time
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM, Signals

import psutil

from tests.chaos.faults.steps import Scene, Steps, start_lingering
from tests.chaos.fleet import Worker, send
from tests.chaos.jobs import programs

# About twice WORKER_TIMEOUT, so that some frozen workers are presumed dead and others are not.
LONGEST_FREEZE_SECONDS = 4.5


def kill_process(scene: Scene, worker: Worker) -> Steps:
    [job_id] = yield from start_lingering(worker)
    pids = programs.starters(job_id)
    yield from _end(worker, SIGKILL, [child for child in worker.children() if child.pid in pids])


def kill_supervisor(scene: Scene, worker: Worker) -> Steps:
    yield from start_lingering(worker)
    yield from _end(worker, SIGKILL, [worker.supervisor])


def kill_worker(scene: Scene, worker: Worker) -> Steps:
    yield from start_lingering(worker)
    yield from _end(worker, SIGKILL, worker.everyone())


def stop_worker(scene: Scene, worker: Worker) -> Steps:
    yield from start_lingering(worker)
    yield from _end(worker, SIGTERM, worker.everyone())


def freeze_process(scene: Scene, worker: Worker) -> Steps:
    yield from _freeze(scene, worker, worker.children()[:1])


def freeze_supervisor(scene: Scene, worker: Worker) -> Steps:
    yield from _freeze(scene, worker, [worker.supervisor])


def freeze_worker(scene: Scene, worker: Worker) -> Steps:
    """Until it is presumed dead. Its processes thaw first, to act on their old claims."""
    with worker.liveness.excused():
        send(SIGSTOP, [worker.supervisor])
        yield 0.2
        send(SIGSTOP, worker.children())
        # If every worker freezes like this, nobody is left to reap them.
        thaw_by = time.monotonic() + 3 * LONGEST_FREEZE_SECONDS
        while worker.rows().exists() and time.monotonic() < thaw_by:
            yield 0.1
        yield scene.dice.uniform(0, 0.5)
        send(SIGCONT, worker.children())
        yield 1
        send(SIGCONT, [worker.supervisor])


def _end(worker: Worker, signal: Signals, processes: list[psutil.Process]) -> Steps:
    with worker.liveness.excused():
        send(signal, processes)
        yield 1


def _freeze(scene: Scene, worker: Worker, processes: list[psutil.Process]) -> Steps:
    with worker.liveness.excused():
        send(SIGSTOP, processes)
        yield scene.dice.uniform(0.5, LONGEST_FREEZE_SECONDS)
        send(SIGCONT, processes)
