"""What is summed up or deleted from time to time, so that no table grows without end."""

from collections.abc import Iterator
from functools import partial

from django_jobgroups.conf import conf
from django_jobgroups.store import controls
from django_jobgroups.store.history import metrics
from django_jobgroups.store.history.pruning import HistoryPruner
from django_jobgroups.store.jobs import long_jobs, receipts, results
from django_jobgroups.store.sweeps import Sweeper
from django_jobgroups.worker.maintenance.periodic import Periodic
from django_jobgroups.worker.maintenance.pruning import prune_groups

PRUNE_EVERY_SECONDS = 60.0
HISTORY_EVERY_SECONDS = 5.0

LEFTOVERS = [
    controls.DROP_ENDED_PAUSES,
    controls.DROP_FULL_BUCKETS,
    long_jobs.DROP_PROGRESS,
    long_jobs.DROP_CHECKPOINTS,
    receipts.DROP_UNNEEDED,
    *metrics.DROP_OLD,
]


def cleanups() -> list[Periodic]:
    """Each is a chore of its own, so that none can keep another from its turn."""
    every = min(PRUNE_EVERY_SECONDS, max(conf().keep_finished.total_seconds(), 1))
    sweeper = Sweeper()
    prune_history = partial(HistoryPruner().prune, conf().keep_history, conf().history_limit)
    return [
        Periodic(prune_groups, every),
        Periodic(partial(_drop_results, sweeper), every),
        *(Periodic(partial(sweeper.sweep_all, sweep), every) for sweep in LEFTOVERS),
        Periodic(partial(sweeper.sweep_all, metrics.FOLD), HISTORY_EVERY_SECONDS),
        Periodic(prune_history, HISTORY_EVERY_SECONDS),
    ]


def _drop_results(sweeper: Sweeper) -> Iterator[None]:
    results.skip_used_ids()
    yield from sweeper.sweep_all(results.DROP_OLD, age=conf().keep_finished)
