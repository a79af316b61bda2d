"""Steering groups: stages, and blocking or cancelling a huge group while it runs."""

import time
from collections.abc import Callable
from itertools import pairwise

from django.db import transaction

from benchmarks.contenders.jobgroups import has_state, sleeping_group
from benchmarks.jobs import NoOp
from benchmarks.measure import Figure, Readings, at_most, measure
from benchmarks.trial import Trial, TrialFailed
from django_jobgroups.models import JobGroup

STOP_FIGURES = (
    Figure("call", "s", [at_most(1)]),
    Figure("last start after the commit", "s", [at_most(0.25)]),
    Figure("another group's longest pause", "s", [at_most(1)]),
    Figure("another group's use of the threads", "%"),
)


@measure(Figure("time", "s"))
def chain(trial: Trial) -> Readings:
    """A chain of 1,000 stages of one job each."""
    numbers = trial.numbers(trial.scaled(1_000, minimum=2))
    earlier: list[JobGroup] = []
    for number in numbers:
        with JobGroup.objects.open(after=earlier) as stage:
            stage.enqueue(NoOp(number=number))
        earlier = [stage]
    rate = trial.drain(numbers)
    starts = trial.tally.start_times(numbers)
    if starts != sorted(starts):
        raise TrialFailed("A stage ran before an earlier one.")
    return {"time": len(numbers) / rate}


@measure(*STOP_FIGURES)
def block(trial: Trial) -> Readings:
    """block() on a running group of 1,000,000 jobs."""
    return stop_huge_group(trial, JobGroup.block, final_state="active")


@measure(*STOP_FIGURES)
def cancel(trial: Trial) -> Readings:
    """cancel() on a running group of 1,000,000 jobs."""
    return stop_huge_group(trial, JobGroup.cancel, final_state="cancelled")


def stop_huge_group(trial: Trial, stop: Callable[[JobGroup], object], final_state: str) -> Readings:
    members = trial.numbers(trial.scaled(1_000_000, minimum=20_000), must_run=False)
    with JobGroup.objects.open() as group:
        group.enqueue_many(NoOp(number=number) for number in members)
    return stop_while_running(trial, group, members, stop, final_state)


def stop_while_running(
    trial: Trial,
    group: JobGroup,
    members: range,
    stop: Callable[[JobGroup], object],
    final_state: str,
) -> Readings:
    """Stop the group, then watch until it is in its final state, and for five seconds at least."""
    others = trial.numbers(trial.scaled(60_000, minimum=5_000), must_run=False)
    sleeping_group(others, 0.01)
    trial.start_worker()
    trial.wait_for_any(100, members)
    trial.wait_for_runs(others[:10])

    commits: list[float] = []
    call = time.monotonic()
    with transaction.atomic():
        transaction.on_commit(lambda: commits.append(time.monotonic()))
        stop(group)
    returned = time.monotonic()
    settled = trial.wait_until(lambda: has_state(group, final_state), interval=0.1)
    end = max(settled, returned + trial.scaled(5, minimum=2))
    time.sleep(max(0, end - time.monotonic()))
    trial.stop_workers()

    if trial.tally.first_not_run(members) is None:
        raise TrialFailed("The group ran to its end.")
    other_starts = sorted(s for s in trial.tally.start_times(others) if call < s < end)
    return {
        "call": returned - call,
        "time to the end": settled - call,
        "last start after the commit": max(0, max(trial.tally.start_times(members)) - commits[0]),
        "another group's longest pause": max(
            b - a for a, b in pairwise([call, *other_starts, end])
        ),
        "another group's use of the threads": 100 * len(other_starts) * 0.01 / (4 * (end - call)),
    }
