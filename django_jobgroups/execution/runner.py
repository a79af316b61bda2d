"""Calling an attempt's steps.

The attempt and its lifecycle are coroutines that await only their runner, so the order of the steps
is written once, whether they run on a thread or on the event loop.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import Context, copy_context
from typing import Any, Generic, TypeVar

from asgiref.sync import sync_to_async

from django_jobgroups.carriers.carrying import Carried
from django_jobgroups.db.transactions import CAUGHT_ERROR, SavepointGuard
from django_jobgroups.execution.bridge import Bridge
from django_jobgroups.execution.calls import Calls
from django_jobgroups.execution.host import Host
from django_jobgroups.execution.queries import ClaimQuery
from django_jobgroups.execution.variables import Mirror
from django_jobgroups.job.rows import Claim
from django_jobgroups.utils.awaiting import Captured, capture_call, release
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
        """Call code that never blocks, where the attempt itself runs."""

    @abstractmethod
    async def ask(self, query: ClaimQuery[T], claim: Claim) -> T:
        """Run one of the worker's own queries."""

    @abstractmethod
    async def carrying(self, carried: Carried) -> AbstractContextManager[None]:
        """The carriers' block, ready to be entered with ``call_inline``."""

    def by_connections(self) -> Step:
        """How to call the library's own code that may act on the job's open transactions."""
        return self.call if self.host.connections.need_their_thread() else self.call_inline

    def guarded(self, call: Step) -> Step:
        """Wrap ``call`` for code whose errors are only logged, and must break no transaction."""

        async def call_guarded(step: Step, /, *args: Any) -> Any:
            guard = SavepointGuard()
            try:
                async with Within(self, guard):
                    return await call(step, *args)
            finally:
                if guard.rolled_back:
                    logger.error("In %r: %s", step, CAUGHT_ERROR)

        return call_guarded


class Within(Generic[T]):
    """A block that acts on the job's transactions, entered and left on the thread that has them."""

    def __init__(self, runner: Runner, block: AbstractContextManager[T, None]) -> None:
        self._runner, self._block = runner, block

    def __aenter__(self) -> Any:
        return self._runner.by_connections()(self._block.__enter__)

    def __aexit__(self, *error: Any) -> Any:
        return self._runner.by_connections()(self._block.__exit__, *error)


class ThreadRunner(Runner):
    """Runs each step from the calling thread, and so never suspends the attempt."""

    async def call(self, step: Step, /, *args: Any, **kwargs: Any) -> Any:
        value = step(*args, **kwargs)
        if value is None or not inspect.isawaitable(value):
            return value
        timer = self.host.timer
        timer.bridge = timer.bridge or Bridge(lambda: timer.has_expired)
        return timer.bridge.wait_for(value)

    call_inline = call

    async def ask(self, query: ClaimQuery[T], claim: Claim) -> T:
        return self.host.ask(query, claim)

    async def carrying(self, carried: Carried) -> AbstractContextManager[None]:
        return carried.entered()

    def by_connections(self) -> Step:
        return self.call


class LoopRunner(Runner):
    """Runs one attempt within a task on the event loop, and its sync steps on its own thread."""

    _steps: "tuple[Context, Mirror, Mirror] | None" = None

    def __init__(self, host: Host, calls: Calls) -> None:
        super().__init__(host)
        self._calls = calls

    async def call(self, step: Step, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if inspect.iscoroutinefunction(step):
                return await step(*args, **kwargs)
            value = release(await self._call_on_thread(step, args, kwargs))
            return await value if inspect.isawaitable(value) else value
        finally:
            if self._calls.pending and self.host.timer.has_expired:
                await self._calls.ended()  # Or else it is stuck, and its hooks run elsewhere.

    async def call_inline(self, step: Step, /, *args: Any, **kwargs: Any) -> Any:
        value = step(*args, **kwargs)
        return await value if value is not None and inspect.isawaitable(value) else value

    async def ask(self, query: ClaimQuery[T], claim: Claim) -> T:
        return await self.host.ask_without_blocking(query, claim)

    async def carrying(self, carried: Carried) -> AbstractContextManager[None]:
        if carried.needs_loading:
            await self.call(carried.load)
        return carried.entered(on_a_loop=True)

    async def _call_on_thread(self, step: Step, args: Any, kwargs: Any) -> Captured:
        context, on_thread, on_loop = self._steps = self._steps or (Context(), Mirror(), Mirror())

        def call(variables: Context) -> Captured:
            on_thread.follow(variables)
            return capture_call(step, *args, **kwargs)

        try:
            captured = await _on_own_thread(lambda: context.run(call, copy_context()))
        except BaseException:
            await self._calls.ended()  # The step may be a hook that has yet to be unwound.
            raise
        on_loop.follow(context)
        return captured


@sync_to_async
def _on_own_thread(function: Callable[[], Captured]) -> Captured:
    return function()
