"""The worker's console log, and its summary of finished jobs."""

import logging
import re
import time
from collections import Counter
from collections.abc import Sequence

from django_jobgroups import sentry
from django_jobgroups.store.claim import Claim
from django_jobgroups.store.finish import Setback, Success
from django_jobgroups.worker.outcomes import Outcome

logger = logging.getLogger("django_jobgroups")

SUMMARY_EVERY_SECONDS = 60


class ConsoleFormatter(logging.Formatter):
    """Keeps users' text in a traceback from driving the terminal or posing as a log line."""

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record).replace("\n", "\n    ")
        return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def configure_logging(verbosity: int) -> None:
    """Fill in what the project's LOGGING leaves open, and mask what goes to Sentry."""
    sentry.install()
    if verbosity != 1 or logger.level == logging.NOTSET:
        logger.setLevel([logging.WARNING, logging.INFO, logging.DEBUG][min(verbosity, 2)])
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(
            ConsoleFormatter("%(asctime)s %(levelname)s [%(process)d] %(message)s")
        )
        logger.addHandler(handler)


class Summary:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._since = time.monotonic()

    def add(self, finished: Sequence[tuple[Claim, Outcome, float]]) -> None:
        self._counts.update([_in_words(outcome) for _, outcome, _ in finished])
        if logger.isEnabledFor(logging.DEBUG):
            for claim, outcome, seconds in finished:
                words = _in_words(outcome)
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


def _in_words(outcome: Outcome) -> str:
    if isinstance(outcome, Success):
        return "succeeded"
    if isinstance(outcome, Setback):
        return "failed" if outcome.delay is None else "put off"
    return outcome.value
