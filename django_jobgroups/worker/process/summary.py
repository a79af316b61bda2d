"""The log's account of finished jobs."""

import logging
import time
from collections import Counter
from collections.abc import Sequence

from django_jobgroups.utils.logs import logger
from django_jobgroups.worker.process.slot import Finished

SUMMARY_EVERY_SECONDS = 60


class Summary:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._since = time.monotonic()

    def add(self, finished: Sequence[Finished]) -> None:
        self._counts.update([outcome.in_words for _, outcome, _ in finished])
        if logger.isEnabledFor(logging.DEBUG):
            for claim, outcome, seconds in finished:
                words = outcome.in_words
                logger.debug("Job %d %r %s after %.3f s.", claim.id, claim.name, words, seconds)
        if time.monotonic() > self._since + SUMMARY_EVERY_SECONDS:
            self.log()

    def log(self) -> None:
        now = time.monotonic()
        if self._counts:
            counts = ", ".join(f"{count} {words}" for words, count in self._counts.most_common())
            logger.info("Jobs in the last %.0f s: %s.", now - self._since, counts)
        self._counts.clear()
        self._since = now
