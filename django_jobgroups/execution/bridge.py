"""Awaiting an attempt's async steps from the thread that the attempt runs on."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import Context, copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar, cast

from django_jobgroups.carriers import crossing
from django_jobgroups.execution.calls import Calls, Function, fulfil
from django_jobgroups.execution.event_loop import event_loop
from django_jobgroups.execution.variables import Mirror
from django_jobgroups.utils.awaiting import Captured, capture, capture_call, discard, release

T = TypeVar("T")


class Bridge(Calls):
    """The steps run on the process's loop, and their sync calls back on the waiting thread."""

    def __init__(self, has_expired: Callable[[], bool]) -> None:
        super().__init__()
        self._has_expired = has_expired
        self._loop = event_loop()
        self._context, self._on_loop, self._on_thread = Context(), Mirror(), Mirror()
        self._inbox: SimpleQueue[Function] = SimpleQueue()
        self._task: asyncio.Task[None] | None = None
        self._is_waiting = False

    def wait_for(self, awaitable: Awaitable[Any]) -> Any:
        endings: list[tuple[Captured, Context]] = []

        async def with_its_variables() -> tuple[Captured, Context]:
            return await capture(awaitable), copy_context()

        async def step(variables: Context) -> None:
            self._on_loop.follow(variables)
            self.make_current()
            ending, refusal = await capture(crossing.on_this_loop(with_its_variables()))
            if refusal is not None:
                ending = (None, refusal), variables
                discard(awaitable)
            if self._has_expired():
                await self.ended()
            self._inbox.put(lambda: endings.append(ending))

        def start(variables: Context) -> None:
            def end_if_cancelled(task: asyncio.Task[None]) -> None:
                if task.cancelled():  # Before it began, as by a job that cancels all tasks.
                    discard(awaitable)
                    ending = (None, asyncio.CancelledError()), variables
                    self._inbox.put(lambda: endings.append(ending))

            self._task = self._loop.create_task(step(variables), context=self._context)
            self._task.add_done_callback(end_if_cancelled)

        self._is_waiting = True
        try:
            self._loop.call_soon_threadsafe(start, copy_context())
            while not endings:
                self._inbox.get()()
        except BaseException:
            self.cancel_step()
            raise
        finally:
            self._is_waiting = False
        [(captured, variables)] = endings
        self._on_thread.follow(variables)
        return release(captured)

    def call_back(self, function: Callable[[], T]) -> T:
        """From a step, run the function on the waiting thread. That blocks the loop."""
        answers: SimpleQueue[Captured] = SimpleQueue()
        self._inbox.put(lambda: answers.put(capture_call(function)))
        return cast(T, release(answers.get()))

    def cancel_step(self) -> bool:
        """From any thread, cancel the step that is being awaited, if there is one."""
        if is_waiting := self._is_waiting:
            # In two turns of the loop, so that the step has begun and can see the cancel.
            self._loop.call_soon_threadsafe(self._loop.call_soon, self._cancel)
        return is_waiting

    def _cancel(self) -> None:
        if self._task:
            self._task.cancel()

    def _send(self, future: Future[Any], function: Function) -> None:
        self._inbox.put(partial(fulfil, future, function))
