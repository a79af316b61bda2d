"""Decorators for the methods that run around one class's jobs, and chaining them along its MRO."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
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


@dataclass(frozen=True, slots=True)
class Chains:
    """A class's decorated hooks, each kind in running order."""

    before_job_enqueue: tuple[Hook, ...]
    around_job_attempt: tuple[Hook, ...]
    before_job_attempt: tuple[Hook, ...]
    after_job_success: tuple[Hook, ...]
    after_job_attempt_error: tuple[Hook, ...]
    after_job_failure: tuple[Hook, ...]
    after_job_attempt: tuple[Hook, ...]

    def __iter__(self) -> Iterator[Hook]:
        for field in fields(self):
            yield from getattr(self, field.name)


CALLBACK_BESIDE = {
    "before_job_enqueue": "on_enqueue",
    "before_job_attempt": "on_before",
    "after_job_success": "on_success",
    "after_job_attempt_error": "on_error",
    "after_job_failure": "on_failure",
}


def collect_hooks(job_class: type) -> Chains:
    named: list[tuple[str, Hook]] = []
    for base in reversed(job_class.__mro__):
        for name, attribute in vars(base).items():
            if attribute is None:
                named = [(other, hook) for other, hook in named if other != name]
            elif kinds_of(attribute):
                named.append((name, attribute))
            elif kinds_of(getattr(attribute, "__func__", None)):
                raise TypeError(f"The hook {name} must be a plain method.")

    distinct = dict.fromkeys(hook for _, hook in named)
    chains = {}
    for kind in (field.name for field in fields(Chains)):
        # A decorated callback already runs as the callback.
        callback = getattr(job_class, CALLBACK_BESIDE.get(kind, ""), None)
        chains[kind] = tuple(
            hook for hook in distinct if kind in kinds_of(hook) and hook is not callback
        )
    chains["after_job_attempt"] = chains["after_job_attempt"][::-1]
    return Chains(**chains)
