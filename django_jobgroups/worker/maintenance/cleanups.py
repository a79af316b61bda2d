"""What is summed up or deleted from time to time, so that no table grows without end."""

from collections.abc import Iterator
from functools import partial

from django_jobgroups.conf import conf
from django_jobgroups.store import controls
from django_jobgroups.store.history import metrics
from django_jobgroups.store.history.pruning import HistoryPruner
from django_jobgroups.store.jobs import long_jobs, results
from django_jobgroups.utils.logs import logger
from django_jobgroups.worker.maintenance.periodic import Periodic
from django_jobgroups.worker.maintenance.pruning import prune_groups

PRUNE_EVERY_SECONDS = 60.0
HISTORY_EVERY_SECONDS = 5.0


def cleanups() -> list[Periodic]:
    every = min(PRUNE_EVERY_SECONDS, max(conf().keep_finished.total_seconds(), 1))
    return [
        Periodic(_prune_groups, every),
        Periodic(_drop_leftovers, every),
        Periodic(partial(tend_history, HistoryPruner()), HISTORY_EVERY_SECONDS),
    ]


def tend_history(pruner: HistoryPruner) -> Iterator[None]:
    while metrics.fold():
        yield
    yield from pruner.prune(conf().keep_history, conf().history_limit)


def _prune_groups() -> Iterator[None]:
    try:
        yield from prune_groups()
    except Exception:  # Deleting runs users' signal receivers.
        logger.exception("Could not prune ended groups.")


def _drop_leftovers() -> Iterator[None]:
    results.skip_used_ids()
    keep = conf().keep_finished
    while results.drop_older_than(keep) | controls.drop_expired() | long_jobs.drop_leftovers():
        yield
