"""Jobs that have expired, and whether they are in the way of those that have not."""

import statistics
import time
from datetime import timedelta

from django.db import transaction

from benchmarks.contenders.jobgroups import has_state
from benchmarks.jobs import NoOp
from benchmarks.measure import Figure, Readings, at_most, measure
from benchmarks.trial import Trial, TrialFailed
from django_jobgroups.models import JobGroup

LIFETIME = timedelta(seconds=0.1)


@measure(
    Figure("time to clear", "s"),
    Figure("median pickup in the same lane", "ms"),
    Figure("slowest pickup in the same lane", "ms"),
    Figure("median pickup in another queue", "ms"),
    Figure("slowest pickup in another queue", "ms", [at_most(1000)]),
)
def expired_backlog(trial: Trial) -> Readings:
    """Clear 1,000,000 expired jobs, while fresh ones arrive."""
    backlog = trial.numbers(trial.scaled(1_000_000), must_run=False)
    trial.start_idle_workers()
    group = JobGroup.objects.create()
    # They expire before the commit, so that a worker that is already up meets them all at once.
    with transaction.atomic():
        group.enqueue_many((NoOp(number=number) for number in backlog), expires_after=LIFETIME)
        time.sleep(2 * LIFETIME.total_seconds())
    start = time.monotonic()

    calls: dict[str, dict[int, float]] = {"the same lane": {}, "another queue": {}}

    def add_fresh_jobs_and_look() -> bool:
        behind, elsewhere = trial.numbers(2)
        calls["the same lane"][behind] = time.monotonic()
        group.enqueue(NoOp(number=behind))
        calls["another queue"][elsewhere] = time.monotonic()
        NoOp(number=elsewhere).enqueue(queue="other")
        return group.progress().cancelled >= len(backlog)

    end = trial.wait_until(add_fresh_jobs_and_look, interval=0.1)
    group.mark_queueing_complete()
    trial.wait_until(
        lambda: has_state(group, "completed") and trial.contender.unfinished() == 0, 0.1
    )
    if trial.tally.start_times(backlog):
        raise TrialFailed("An expired job ran.")
    if group.progress().cancelled != len(backlog):
        raise TrialFailed(f"The group's counts are wrong: {group.progress()}.")

    readings = {"time to clear": end - start}
    for place, times in calls.items():
        delays = [1000 * (trial.tally.starts[number] - call) for number, call in times.items()]
        readings[f"median pickup in {place}"] = statistics.median(delays)
        readings[f"slowest pickup in {place}"] = max(delays)
    return readings
