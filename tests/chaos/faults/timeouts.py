"""Jobs that run past their timeout, each of which costs its worker a process."""

from django_jobgroups.models import JobRecord
from tests.chaos.faults.steps import Scene, Steps, until
from tests.chaos.fleet import Worker
from tests.chaos.jobs import Overrun, programs
from tests.chaos.jobs.ungrouped import Place


def time_out_in_code(scene: Scene, worker: Worker) -> Steps:
    yield from _time_out(worker, "code")


def time_out_in_query(scene: Scene, worker: Worker) -> Steps:
    yield from _time_out(worker, "query")


def time_out_in_sleep(scene: Scene, worker: Worker) -> Steps:
    yield from _time_out(worker, "sleep")


def _time_out(worker: Worker, place: Place) -> Steps:
    job_id = Overrun(place=place).enqueue(queue=worker.own_queue).pk
    yield from until(
        f"a job times out in {place} and then succeeds",
        lambda: not JobRecord.objects.filter(pk=job_id).exists(),
    )
    # Only the last overrun is sure to have met its timeout, and not another fault.
    pids = programs.starters(job_id)[-1:]
    yield from until(
        f"a process retires after a timeout in {place}",
        lambda: not any(child.pid in pids for child in worker.children()),
    )
