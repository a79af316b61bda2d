"""Driving the generators that wrap a step: around hooks and around receivers."""

import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from django_jobgroups.utils.awaiting import as_raised, call_here, run_to_end
from django_jobgroups.utils.logs import logger

Wrapper = Generator[Any, Any, Any] | AsyncGenerator[Any, Any]

# Calls a sync or an async function where it has to run.
Call = Callable[..., Awaitable[Any]]


async def enter(wrapper: Wrapper, call: Call) -> None:
    """Run a wrapper up to its ``yield``."""
    if not await _advance(wrapper, None, call):
        raise RuntimeError(f"{wrapper!r} returned without yielding.")


async def finish(wrapper: Wrapper, error: BaseException | None, call: Call) -> BaseException | None:
    """Run a wrapper from its ``yield`` on. An error of its own is logged and returned."""
    traceback = None if error is None else error.__traceback__
    try:
        if await _advance(wrapper, error, call):
            raise RuntimeError(f"{wrapper!r} yielded more than once.")
    except BaseException as raised:
        if as_raised(raised) is not error:
            logger.exception("%r raised after its yield.", wrapper)
            return raised
    finally:
        if error is not None:
            error.with_traceback(traceback)
    return None


class Wrappers:
    """Enters and finishes several wrappers around one step, from synchronous code."""

    def __init__(self) -> None:
        self._entered: list[Wrapper] = []

    def enter(self, wrapper: Wrapper) -> None:
        run_to_end(enter(wrapper, call_here))
        self._entered.append(wrapper)

    def unwind(self, error: BaseException | None) -> BaseException | None:
        """Finish them, innermost first, and return the first error of their own."""
        errors = [run_to_end(finish(w, error, call_here)) for w in reversed(self._entered)]
        return next((raised for raised in errors if raised is not None), None)


@contextmanager
def within(wrappers: Iterable[Wrapper]) -> Iterator[None]:
    """Run a block inside the wrappers, and raise their own errors too."""
    entered = Wrappers()
    try:
        for wrapper in wrappers:
            entered.enter(wrapper)
        yield
    except BaseException as error:
        entered.unwind(error)
        raise
    if (late_error := entered.unwind(None)) is not None:
        raise late_error


def _advance(wrapper: Wrapper, error: BaseException | None, call: Call) -> Awaitable[bool]:
    """Resume a wrapper and say whether it yielded."""
    return call(_resume_async if inspect.isasyncgen(wrapper) else _resume, wrapper, error)


def _resume(wrapper: Generator[Any, Any, Any], error: BaseException | None) -> bool:
    try:
        next(wrapper) if error is None else wrapper.throw(error)
    except StopIteration:
        return False
    return True


async def _resume_async(wrapper: AsyncGenerator[Any, Any], error: BaseException | None) -> bool:
    try:
        await (anext(wrapper) if error is None else wrapper.athrow(error))
    except StopAsyncIteration:
        return False
    return True
