"""Calling an attempt's steps.

The attempt and its lifecycle are coroutines that await only their runner, so the order of the steps
is written once, whether they run on a thread or on the event loop.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

from asgiref.sync import sync_to_async

from django_jobgroups.db.transactions import CAUGHT_ERROR, SavepointGuard
from django_jobgroups.execution.bridge import Bridge
from django_jobgroups.execution.host import Host
from django_jobgroups.execution.queries import ClaimQuery
from django_jobgroups.job.rows import Claim
from django_jobgroups.utils.awaiting import capture_call, release
from django_jobgroups.utils.logs import logger

T = TypeVar("T")
Step = Callable[..., Any]


class Runner(ABC):
    def __init__(self, host: Host) -> None:
        self.host = host

    @abstractmethod
    async def call(self, step: Step, /, *args: Any, **kwargs: Any) -> Any:
        """Call the project's code, which may be async, or sync and blocking."""

    @abstractmethod
    async def call_inline(self, step: Step, /, *args: Any, **kwargs: Any) -> Any:
        """Call code that must run where the attempt does: what wraps it, or prepares for it."""

    @abstractmethod
    async def ask(self, query: ClaimQuery[T], claim: Claim) -> T:
        """Run one of the worker's own queries."""

    def guarded(self, call: Step) -> Step:
        """Wrap ``call`` for code whose errors are only logged, and must break no transaction."""
        return call


class ThreadRunner(Runner):
    """Runs each step from the calling thread, and so never suspends the attempt."""

    async def call(self, step: Step, /, *args: Any, **kwargs: Any) -> Any:
        value = step(*args, **kwargs)
        if value is None or not inspect.isawaitable(value):
            return value
        timer = self.host.timer
        timer.bridge = timer.bridge or Bridge()
        return timer.bridge.wait_for(value)

    call_inline = call

    async def ask(self, query: ClaimQuery[T], claim: Claim) -> T:
        return self.host.ask(query, claim)

    def guarded(self, call: Step) -> Step:
        async def call_guarded(step: Step, /, *args: Any) -> Any:
            guard = SavepointGuard()
            try:
                with guard:
                    return await call(step, *args)
            finally:
                if guard.rolled_back:
                    logger.error("In %r: %s", step, CAUGHT_ERROR)

        return call_guarded


class LoopRunner(Runner):
    """Runs within a task on the event loop, and borrows a thread for each sync step."""

    async def call(self, step: Step, /, *args: Any, **kwargs: Any) -> Any:
        if inspect.iscoroutinefunction(step):
            return await step(*args, **kwargs)
        value = release(await _capture_on_a_thread(step, *args, **kwargs))
        return await value if inspect.isawaitable(value) else value

    async def call_inline(self, step: Step, /, *args: Any, **kwargs: Any) -> Any:
        value = step(*args, **kwargs)
        return await value if inspect.isawaitable(value) else value

    async def ask(self, query: ClaimQuery[T], claim: Claim) -> T:
        return await self.host.ask_without_blocking(query, claim)


_capture_on_a_thread = sync_to_async(capture_call)
