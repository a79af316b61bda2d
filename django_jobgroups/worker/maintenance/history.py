"""Summing up the tallies, and pruning the history."""

import time
from collections.abc import Iterator

from django_jobgroups.conf import conf
from django_jobgroups.store.history import metrics
from django_jobgroups.store.history.pruning import HistoryPruner

EVERY_SECONDS = 5.0


class HistoryKeeper:
    def __init__(self) -> None:
        self._pruner = HistoryPruner()
        self._due_at = 0.0
        self._steps: Iterator[None] | None = None

    def hurry(self) -> None:
        self._due_at = 0

    def tend(self) -> float:
        """Do a chunk if it is time to, and return the seconds until the next."""
        if not self._steps and time.monotonic() >= self._due_at:
            self._due_at, self._steps = time.monotonic() + EVERY_SECONDS, self._round()
        # After an error, the generator is at its end.
        if self._steps and next(self._steps, False) is False:
            self._steps = None
        return 0 if self._steps or time.monotonic() >= self._due_at else float("inf")

    def _round(self) -> Iterator[None]:
        while metrics.fold():
            yield
        yield from self._pruner.prune(conf().keep_history, conf().history_limit)
