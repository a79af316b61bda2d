"""Passing between synchronous and asynchronous code."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from asgiref.sync import async_to_sync

T = TypeVar("T")

# A value or an exception. On its own, a SystemExit would stop the loop, a StopIteration would hang
# a future, and an exception that is false would get lost.
Captured = tuple[Any, BaseException | None]


async def capture(awaitable: Awaitable[Any]) -> Captured:
    try:
        return await awaitable, None
    except BaseException as error:
        return None, error


def capture_call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Captured:
    try:
        return function(*args, **kwargs), None
    except BaseException as error:
        return None, error


def release(captured: Captured) -> Any:
    value, error = captured
    if error is not None:
        raise error
    return value


def is_on_a_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


def discard(awaitable: Awaitable[Any]) -> None:
    """Give up on an awaitable without Python's warning that it was never awaited."""
    if inspect.iscoroutine(awaitable):
        awaitable.close()


def resolve(value: Any) -> Any:
    """Return what a hook or a receiver returned, awaited if it is async."""
    if value is None or not inspect.isawaitable(value):
        return value
    return release(async_to_sync(capture)(value))


async def call_here(function: Callable[..., Any], /, *args: Any) -> Any:
    """Call a sync or an async function without suspending the calling coroutine."""
    return resolve(function(*args))


def run_to_end(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends. That takes no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise RuntimeError(f"{coroutine!r} was suspended outside an event loop.")


def as_raised(error: BaseException) -> BaseException:
    """Undo Python's turning a StopIteration that leaves a coroutine into a RuntimeError."""
    is_converted = type(error) is RuntimeError and str(error).endswith("raised StopIteration")
    return error.__cause__ if is_converted and error.__cause__ is not None else error
