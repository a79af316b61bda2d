"""Decorators for the methods that run around one class's jobs, chained along its MRO."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

__all__ = [
    "after_job_attempt",
    "after_job_attempt_error",
    "after_job_failure",
    "after_job_success",
    "around_job_attempt",
    "before_job_attempt",
    "before_job_enqueue",
]

Hook = Callable[..., Any]
Method = TypeVar("Method", bound=Hook)


def before_job_enqueue(method: Method) -> Method:
    """Run before the job is stored, in the caller's context. It may set the job's fields."""
    return _mark(method, "before_job_enqueue")


def around_job_attempt(method: Method) -> Method:
    """Wrap each attempt and its other hooks. The method is a generator that yields once."""
    return _mark(method, "around_job_attempt")


def before_job_attempt(method: Method) -> Method:
    """Run before each attempt."""
    return _mark(method, "before_job_attempt")


def after_job_success(method: Method) -> Method:
    """Run after ``perform`` has returned, inside an atomic job's transaction."""
    return _mark(method, "after_job_success")


def after_job_attempt_error(method: Method) -> Method:
    """Run with the exception after each attempt that raised."""
    return _mark(method, "after_job_attempt_error")


def after_job_failure(method: Method) -> Method:
    """Run with the exception when the job has failed for good."""
    return _mark(method, "after_job_failure")


def after_job_attempt(method: Method) -> Method:
    """Run last in each attempt, subclasses first, so that contexts unwind."""
    return _mark(method, "after_job_attempt")


def _mark(method: Method, kind: str) -> Method:
    if not inspect.isfunction(method):
        raise TypeError(f"@{kind} takes a plain method, not {method!r}.")
    yields = inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method)
    if yields != (kind == "around_job_attempt"):
        rule = "must not yield" if yields else "must yield once"
        raise TypeError(f"{method.__qualname__}: a method under @{kind} {rule}.")
    vars(method)["_job_hook_kinds"] = {kind, *kinds_of(method)}
    return method


def kinds_of(attribute: object) -> set[str]:
    return vars(attribute).get("_job_hook_kinds", set()) if inspect.isfunction(attribute) else set()
