"""Awaiting an attempt's async steps from the thread that the attempt runs on."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context
from queue import SimpleQueue
from typing import Any, TypeVar, cast

from django_jobgroups.compat import worker as compat
from django_jobgroups.execution.event_loop import (
    Call,
    event_loop,
    run_elsewhere,
    send_sync_calls_to,
)
from django_jobgroups.utils.awaiting import Captured, capture, capture_call, release

T = TypeVar("T")


class Bridge:
    """The steps run on the process's loop, and their sync calls back on the waiting thread.

    They share one context, so that a hook can reset a variable that another has set.
    """

    def __init__(self) -> None:
        self._loop = event_loop()
        self._context = Context()
        self._calls: SimpleQueue[Call] = SimpleQueue()
        self._task: asyncio.Task[Captured] | None = None
        self._is_waiting = self._is_closed = False

    def wait_for(self, awaitable: Awaitable[Any]) -> Any:
        endings: list[tuple[Captured, Context]] = []

        async def step(variables: Context) -> None:
            compat.adopt_context(variables)
            send_sync_calls_to(self._submit)
            captured = await capture(awaitable)
            ending = captured, copy_context()
            self._calls.put(lambda: endings.append(ending))

        self._is_waiting = True
        try:
            self._loop.call_soon_threadsafe(self._start, step(copy_context()))
            while not endings:
                self._calls.get()()
        except BaseException:
            self.cancel_step()
            raise
        finally:
            self._is_waiting = False
        [(captured, variables)] = endings
        compat.adopt_context(variables)
        return release(captured)

    def call_back(self, function: Callable[[], T]) -> T:
        """From a step, run the function on the waiting thread. That blocks the loop."""
        answers: SimpleQueue[Captured] = SimpleQueue()
        self._submit(lambda: answers.put(capture_call(function)))
        return cast(T, release(answers.get()))

    def cancel_step(self) -> bool:
        """From any thread, cancel the step that is being awaited, if there is one."""
        if is_waiting := self._is_waiting:
            # In two turns of the loop, so that the step has begun and can see the cancel.
            self._loop.call_soon_threadsafe(self._loop.call_soon, self._cancel)
        return is_waiting

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._close)

    def _start(self, step: Any) -> None:
        self._task = self._loop.create_task(step, context=self._context)

    def _cancel(self) -> None:
        if self._task:
            self._task.cancel()

    def _submit(self, call: Call) -> None:
        run_elsewhere(call) if self._is_closed else self._calls.put(call)

    def _close(self) -> None:
        self._is_closed = True
        while not self._calls.empty():
            run_elsewhere(self._calls.get())
