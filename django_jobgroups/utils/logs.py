"""The library's logger."""

import logging
import os
import time
import traceback
from contextlib import suppress
from types import TracebackType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    Adapter = logging.LoggerAdapter[logging.Logger]
else:
    Adapter = logging.LoggerAdapter


REPEAT_WARNING_SECONDS = 60
WARNINGS_A_MINUTE = 10


class SafeLogger(Adapter):
    """Handlers, filters and formatters are the project's code, and must not stop the library's."""

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        try:
            self.logger.log(level, msg, *args, stacklevel=2, **kwargs)
        except (Exception, SystemExit) as error:
            # Not the arguments or the exceptions' text: nothing has masked those.
            frames = "".join(traceback.format_tb(error.__traceback__))
            text = f"Logging raised {type(error).__name__} for the message {msg!r}:\n{frames}"
            with suppress(OSError):
                os.write(2, text.encode(errors="replace"))


logger = SafeLogger(logging.getLogger("django_jobgroups"))


class Warnings:
    """Logs each distinct warning at most once a minute, so that no cause hides behind another."""

    def __init__(self) -> None:
        self._quiet_until: dict[str, float] = {}

    def warn(self, message: str) -> None:
        now = time.monotonic()
        recent = {text: until for text, until in list(self._quiet_until.items()) if until > now}
        if message not in recent and len(recent) < WARNINGS_A_MINUTE:
            self._quiet_until = {**recent, message: now + REPEAT_WARNING_SECONDS}
            logger.warning("%s", message)

    def forget(self) -> None:
        self._quiet_until = {}


def exc_info(
    error: BaseException,
) -> tuple[type[BaseException], BaseException, TracebackType | None]:
    """The error as a tuple, since logging drops an exception that is false."""
    return type(error), error, error.__traceback__
