"""Taking the carriers along from a thread to an event loop, and from a loop to another thread.

The caller's context variables come along and win, since it may have entered another tenant.
Entering the carriers again adds what they keep for each thread, such as an execute wrapper.
"""

from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from contextlib import ExitStack, nullcontext
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from django import db

from django_jobgroups import compat
from django_jobgroups.carriers.carrying import current
from django_jobgroups.utils.awaiting import discard


async def on_this_loop(awaitable: Awaitable[Any]) -> Any:
    """Await what a thread has handed over, inside the carriers that it was in."""
    with ExitStack() as stack:
        if carried := current.get():
            cover_other_loops()
            variables = copy_context()
            try:
                stack.enter_context(carried.entered(on_a_loop=True))
            except BaseException:
                discard(awaitable)
                raise
            for variable, value in variables.items():
                variable.set(value)
        return await awaitable


def on_this_thread(variables: Context, function: Callable[[], Any]) -> Any:
    """Call what a loop has handed over with its variables, and close this thread's connections."""
    carried = variables.get(current)
    try:
        with carried.entered() if carried else nullcontext():
            return variables.run(compat.call_with_locals, function)
    finally:
        compat.forget_running_loop()
        db.connections.close_all()


class CarryingExecutor(Executor):
    """Marks an executor that calls ``on_this_thread()`` by itself."""


def cover_other_loops() -> None:
    """Carry into the threads of a loop that a job starts, as ``async_to_sync`` does."""
    compat.wrap_calls_to_threads(_with_carriers)


def _with_carriers(function: Callable[[], Any], executor: object) -> Callable[[], Any]:
    if current.get() is None or isinstance(executor, CarryingExecutor):
        return function
    return partial(on_this_thread, copy_context(), function)
