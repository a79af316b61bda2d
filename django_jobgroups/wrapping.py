"""Driving the generators that wrap a step: around hooks and around receivers."""

import inspect
import logging
from collections.abc import AsyncGenerator, Generator
from typing import Any

from django_jobgroups.awaiting import resolve

logger = logging.getLogger("django_jobgroups")

Wrapper = Generator[Any, Any, Any] | AsyncGenerator[Any, Any]


def enter(entered: list[Wrapper], wrapper: Wrapper) -> None:
    """Run a wrapper up to its ``yield``."""
    if not _advance(wrapper, None):
        raise RuntimeError(f"{wrapper!r} returned without yielding.")
    entered.append(wrapper)


def unwind(entered: list[Wrapper], error: BaseException | None) -> BaseException | None:
    """Finish the wrappers, innermost first, showing each the step's error.

    An error of a wrapper's own is logged, and the first is returned.
    """
    own_errors = [finish(wrapper, error) for wrapper in reversed(entered)]
    return next((raised for raised in own_errors if raised is not None), None)


def finish(wrapper: Wrapper, error: BaseException | None) -> BaseException | None:
    """Run a wrapper from its ``yield`` on. An error of its own is logged and returned."""
    traceback = None if error is None else error.__traceback__
    try:
        if _advance(wrapper, error):
            raise RuntimeError(f"{wrapper!r} yielded more than once.")
    except BaseException as raised:
        # Python turns a StopIteration that passes through a generator into a RuntimeError.
        passed_through = isinstance(error, StopIteration) and raised.__cause__ is error
        if raised is not error and not passed_through:
            logger.exception("%r raised after its yield.", wrapper)
            return raised
    finally:
        if error is not None:
            error.with_traceback(traceback)
    return None


def _advance(wrapper: Wrapper, error: BaseException | None) -> bool:
    """Resume a wrapper and say whether it yielded."""
    try:
        if inspect.isasyncgen(wrapper):
            resolve(anext(wrapper) if error is None else wrapper.athrow(error))
        elif inspect.isgenerator(wrapper):
            next(wrapper) if error is None else wrapper.throw(error)
    except (StopIteration, StopAsyncIteration):
        return False
    return True
