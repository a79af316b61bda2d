"""Whether a job's attempts run on the event loop alone, or need a thread from start to end."""

import inspect
from collections.abc import Callable
from typing import Any

from django_jobgroups import compat, signals
from django_jobgroups.job.base import Job
from django_jobgroups.job.registry import Definition

ROUTING_SIGNALS = signals.job_started, signals.job_errored, signals.job_failed


def runs_on_the_loop(definition: Definition) -> bool:
    """Whether no sync code comes before ``perform``, or around it, to leave state in its thread.

    A tenant's schema is such state, and the job's queries would run without it on another thread.
    """
    kind, hooks = definition.job_class, definition.hooks
    if not inspect.iscoroutinefunction(kind.perform):
        return False
    before = [*hooks.around_job_attempt, *hooks.before_job_attempt]
    if kind.on_before is not Job.on_before:
        before.append(kind.on_before)
    before += compat.live_receivers(signals.job_started, kind)
    wrappers = (
        receiver
        for signal in (signals.job_errored, signals.job_failed)
        for receiver in compat.live_receivers(signal, kind)
        if inspect.isgeneratorfunction(inspect.unwrap(receiver))
    )
    return all(map(_needs_no_thread, before)) and not any(wrappers)


def _needs_no_thread(function: Callable[..., Any]) -> bool:
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    return is_async or not getattr(function, "thread_sensitive", True)
