"""Calling an attempt's steps.

The attempt and its lifecycle are coroutines that await only their runner, so the order of the steps
is written once, whether they run on a thread or on an event loop.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from django_jobgroups.execution.host import Host
from django_jobgroups.store.jobs.running import Query
from django_jobgroups.store.types import Claim
from django_jobgroups.utils.awaiting import resolve
from django_jobgroups.utils.logs import logger
from django_jobgroups.utils.transactions import CAUGHT_ERROR, Containment

T = TypeVar("T")


class ThreadRunner:
    """Runs each step on the calling thread, and so never suspends the attempt."""

    def __init__(self, host: Host) -> None:
        self.host = host

    async def call(self, step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call the project's code, which may be sync or async."""
        value = step(*args, **kwargs)
        return value if value is None else resolve(value)

    async def call_contained(self, step: Callable[..., Any], /, *args: Any) -> Any:
        """Call code whose errors are only logged, and so must not break an open transaction."""
        containment = Containment()
        try:
            with containment:
                return resolve(step(*args))
        finally:
            if containment.rolled_back:
                logger.error("In %r: %s", step, CAUGHT_ERROR)

    async def ask(self, query: Query[T], claim: Claim) -> T:
        return self.host.ask(query, claim)
