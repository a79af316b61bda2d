"""A worker's output: what the project's LOGGING leaves open, and the summary of finished jobs."""

import io
import logging
import re
import sys
import time
from collections import Counter
from collections.abc import Sequence

from django_jobgroups.compat.checking import require
from django_jobgroups.job import registry
from django_jobgroups.reports import sentry
from django_jobgroups.utils.logs import logger
from django_jobgroups.worker.slots.base import Finished

SUMMARY_EVERY_SECONDS = 60

LEVELS = [logging.WARNING, logging.INFO, logging.DEBUG]


class ConsoleFormatter(logging.Formatter):
    """Keeps users' text in a traceback from driving the terminal or posing as a log line."""

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record).replace("\n", "\n    ")
        return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def configure_logging(verbosity: int) -> None:
    require("sentry-sdk", "mask secrets in Sentry's events", sentry.sees_every_event)
    own, level = logger.logger, LEVELS[min(verbosity, 2)]
    own.disabled = False  # As disable_existing_loggers may have left it.
    if verbosity != 1 or own.level == logging.NOTSET:
        own.setLevel(level)

    # This one gets the records that no handler of the project's does.
    logging.lastResort = logging.StreamHandler()
    logging.lastResort.setFormatter(
        ConsoleFormatter("%(asctime)s %(levelname)s [%(process)d] %(message)s")
    )
    # Only the jobs' own packages: other libraries log URLs and the like at INFO.
    modules = {definition.job_class.__module__ for definition in registry.definitions.values()}
    for package in map(logging.getLogger, {module.partition(".")[0] for module in modules}):
        if not package.hasHandlers() and package.level == logging.NOTSET:
            package.setLevel(max(level, logging.INFO))

    if isinstance(sys.stdout, io.TextIOWrapper):
        # Unbuffered, print() would write a text and its line's end apart, with other jobs' between.
        sys.stdout.reconfigure(line_buffering=True, write_through=False)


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
