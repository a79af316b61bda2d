"""Groups inside groups, and what it costs to open and to end very many groups."""

import time
from collections.abc import Callable

from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from benchmarks.jobs import NoOp
from benchmarks.measure import Figure, Readings, at_least, at_most, measure
from benchmarks.measures.pipelines import STOP_FIGURES, stop_while_running
from benchmarks.measures.scale import cpu_seconds
from benchmarks.trial import Trial, TrialFailed
from django_jobgroups.groups.tables import Callback, LedgerEntry
from django_jobgroups.models import JobGroup, JobRecord

# Three members, then the completion job.
JOBS_A_GROUP = 4


@measure(
    Figure("rate", "jobs/s", [at_least(0.8, times="10,000 children")]),
    Figure("progress() before any worker", "ms", [at_most(50)]),
    Figure("slowest progress() mid-run", "ms"),
    Figure("progress() at the end", "ms", [at_most(50)]),
    baseline="10,000 children",
)
def wide_tree(trial: Trial) -> Readings:
    """One root with 100,000 children, each of 3 jobs and a completion job."""
    children = trial.scaled(10_000 if trial.is_baseline else 100_000)
    numbers = trial.numbers(children * JOBS_A_GROUP)
    root = grow_tree(trial, numbers)

    before = time_progress(root)
    trial.start_worker()
    midway = []
    for tenths in range(1, 11):
        trial.wait_for_any(len(numbers) * tenths // 10, numbers)
        midway.append(time_progress(root))
    end = trial.wait_until(lambda: root.wait(0), interval=0.01)
    after = time_progress(root)

    progress = root.progress()
    if root.state != "completed" or not progress.total == progress.succeeded == len(numbers):
        raise TrialFailed(f"The root is {root.state}, with {progress}.")
    check_completion_jobs(trial, numbers)
    return {
        "rate": len(numbers) / (end - min(trial.tally.start_times(numbers))),
        "progress() before any worker": before,
        "slowest progress() mid-run": max(midway),
        "progress() at the end": after,
    }


@measure(*STOP_FIGURES)
def block_tree(trial: Trial) -> Readings:
    """block() on a running root of 100,000 children."""
    root, readings = stop_tree(trial, JobGroup.block, final_state="active")
    if root.progress().cancelled:
        raise TrialFailed(f"The block discarded jobs: {root.progress()}.")
    return readings


@measure(*STOP_FIGURES, Figure("time to the end", "s"))
def cancel_tree(trial: Trial) -> Readings:
    """cancel() on a running root of 100,000 children."""
    root, readings = stop_tree(trial, JobGroup.cancel, final_state="cancelled")
    if root.progress().pending or root.children().filter(finished_at=None).exists():
        raise TrialFailed("The root ended before its children.")
    return readings


@measure(Figure("queries", "a group", [at_most(5)]), Figure("rate", "groups/s"), repeats=3)
def small_groups(trial: Trial) -> Readings:
    """Open groups of 3 jobs and a completion job, with one commit each."""
    numbers = trial.numbers(trial.scaled(3_000, minimum=3) * JOBS_A_GROUP)
    warm_up, counted, *timed = split(numbers, JOBS_A_GROUP)
    open_small_group(warm_up)
    with CaptureQueriesContext(connection) as log:
        open_small_group(counted)
    if not {"BEGIN", "COMMIT"} <= {query["sql"] for query in log}:
        raise TrialFailed("The query log lacks BEGIN or COMMIT.")
    queries = len(log)

    start = time.monotonic()
    for each in timed:
        open_small_group(each)
    seconds = time.monotonic() - start
    trial.drain(numbers)
    check_completion_jobs(trial, numbers)
    return {"queries": queries, "rate": len(timed) / seconds}


@measure(
    Figure("time", "ms an end", [at_most(1.25, times="500 stages")]),
    Figure("workers' CPU", "ms an end", [at_most(1.25, times="500 stages")]),
    baseline="500 stages",
)
def fan_in(trial: Trial) -> Readings:
    """A stage with 5,000 earlier stages, which end one by one.

    They are empty and ended by hand: workers would end them in batches, and so hide a cost that
    is paid for each.
    """
    count = trial.scaled(500 if trial.is_baseline else 5_000, minimum=2)
    numbers = trial.numbers(1)
    trial.start_idle_workers()
    with transaction.atomic():
        earlier = [JobGroup.objects.create() for _ in range(count)]
        with JobGroup.objects.open(after=earlier) as stage:
            stage.enqueue(NoOp(number=numbers[0]))

    cpu_before, start = cpu_seconds(trial), time.monotonic()
    for group in earlier:
        last_call = time.monotonic()
        group.mark_queueing_complete()
    trial.wait_for_runs(numbers)
    cpu = cpu_seconds(trial) - cpu_before

    [end] = trial.tally.start_times(numbers)
    if end < last_call or stage.earlier_stages().filter(state="completed").count() != count:
        raise TrialFailed("The stage ran before an earlier one had ended.")
    return {"time": 1000 * (end - start) / count, "workers' CPU": 1000 * cpu / count}


def split(numbers: range, size: int) -> list[range]:
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]


def open_small_group(numbers: range, parent: JobGroup | None = None) -> None:
    *members, callback = numbers
    with JobGroup.objects.open(parent=parent, on_completion_job=NoOp(number=callback)) as group:
        group.enqueue_many(NoOp(number=number) for number in members)


def grow_tree(trial: Trial, numbers: range) -> JobGroup:
    """Open one child and copy its rows: opening each in turn would take minutes."""
    with JobGroup.objects.open() as root:
        open_small_group(numbers[:JOBS_A_GROUP], root)
    child = root.children().get()
    number = f"substring(arguments FROM '[0-9]+')::integer + copy * {JOBS_A_GROUP}"
    changed = {
        # Nothing else creates groups, so the copies get the ids that follow.
        "group_id": "group_id + copy",
        "arguments": f"regexp_replace(arguments, '[0-9]+', ({number})::text)",
    }
    for model in (JobGroup, LedgerEntry, Callback, JobRecord):
        columns = [field.attname for field in model._meta.fields if not field.primary_key]
        table, key = model._meta.db_table, "id" if model is JobGroup else "group_id"
        trial.database.execute(
            f"INSERT INTO {table} ({', '.join(columns)})"
            f" SELECT {', '.join(changed.get(column, column) for column in columns)}"
            f" FROM {table}, generate_series(1, %s) AS copy WHERE {key} = %s ORDER BY copy, id",
            [len(numbers) // JOBS_A_GROUP - 1, child.pk],
        )
    trial.database.execute("CHECKPOINT")  # Or the run shares the disk with the set-up.
    return root


def stop_tree(
    trial: Trial, stop: Callable[[JobGroup], object], final_state: str
) -> tuple[JobGroup, Readings]:
    numbers = trial.numbers(trial.scaled(100_000, minimum=5_000) * JOBS_A_GROUP, must_run=False)
    root = grow_tree(trial, numbers)
    readings = stop_while_running(trial, root, numbers, stop, final_state)
    if root.progress().succeeded != len(trial.tally.start_times(numbers)):
        raise TrialFailed(f"The root's counts differ from what ran: {root.progress()}.")
    return root, readings


def time_progress(root: JobGroup) -> float:
    start = time.monotonic()
    root.progress()
    return 1000 * (time.monotonic() - start)


def check_completion_jobs(trial: Trial, numbers: range) -> None:
    for *members, callback in map(trial.tally.start_times, split(numbers, JOBS_A_GROUP)):
        if callback < max(members):
            raise TrialFailed("A completion job ran before a member.")
