"""A worker's output: what the project's LOGGING leaves open is filled in, and nothing lingers."""

import io
import logging
import re
import sys

from django_jobgroups.compat.checking import require
from django_jobgroups.definition import registry
from django_jobgroups.reporting import sentry
from django_jobgroups.utils.logs import logger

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
        sys.stdout.reconfigure(line_buffering=True)
