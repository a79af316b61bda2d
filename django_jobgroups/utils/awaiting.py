"""Running async jobs and hooks from synchronous code."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context, ContextVar, copy_context
from typing import Any, TypeVar

from asgiref.sync import async_to_sync, sync_to_async

T = TypeVar("T")
Captured = tuple[Any, BaseException | None]


class Bridge:
    """Gives the async steps of one attempt one event loop and one context.

    A hook can then open a client that ``perform`` uses, or reset a variable that another set.
    """

    def __init__(self) -> None:
        self._context = Context()
        self._task: asyncio.Task[Captured] | None = None

    def run(self, function: Callable[[], T]) -> T:
        _bridge.set(self)
        # The function stays on this thread, and so on its database connections.
        return async_to_sync(sync_to_async(function))()

    def cancel_step(self) -> bool:
        """From any thread, cancel the step that is being awaited, if there is one."""
        if task := self._task:
            task.get_loop().call_soon_threadsafe(task.cancel)
        return task is not None

    def wait_for(self, awaitable: Awaitable[Any]) -> Any:
        value, error = async_to_sync(self._step)(awaitable)
        if error is not None:
            raise error
        return value

    async def _step(self, awaitable: Awaitable[Any]) -> Captured:
        for variable, value in copy_context().items():
            self._context.run(variable.set, value)
        outer_task = self._task
        self._task = asyncio.create_task(_capture(awaitable), context=self._context)
        try:
            return await self._task
        finally:
            self._task = outer_task
            for variable, value in self._context.items():
                variable.set(value)


_bridge: ContextVar[Bridge] = ContextVar("bridge")


async def _capture(awaitable: Awaitable[Any]) -> Captured:
    # A SystemExit that left the task would stop the loop.
    try:
        return await awaitable, None
    except BaseException as error:
        return None, error


def resolve(value: Any) -> Any:
    """Return what a job's method returned, awaited if the method is async."""
    if value is None or not inspect.isawaitable(value):
        return value
    return (_bridge.get(None) or Bridge()).wait_for(value)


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
    """Python turns a StopIteration that leaves a coroutine or a generator into a RuntimeError."""
    is_converted = type(error) is RuntimeError and str(error).endswith("raised StopIteration")
    return error.__cause__ if is_converted and error.__cause__ is not None else error
