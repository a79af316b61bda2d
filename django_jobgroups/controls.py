"""Pauses and limits that are stored, hold over all workers, and need no deploy."""

from datetime import timedelta
from typing import Any

from django_jobgroups.db import encoding
from django_jobgroups.job import registry
from django_jobgroups.job.base import Job
from django_jobgroups.job.context import current_secrets
from django_jobgroups.limits import pauses
from django_jobgroups.limits.limit import Limit, Scope
from django_jobgroups.limits.masking import masked_keys
from django_jobgroups.utils import validation

__all__ = ["clear_limit", "pause", "resume", "set_limit"]

MAX_REASON_LENGTH = 1000


def pause(
    *,
    queue: str | None = None,
    key: str | None = None,
    job: Any = None,
    reason: str = "",
    duration: timedelta | None = None,
    by: str = "",
) -> None:
    """Start no more jobs of one queue, key, or job class, task or name. Running ones finish."""
    scope, targets = _targets(queue=queue, key=key, job=job)
    if duration is not None:
        validation.check_period("duration", duration)
    pauses.pause(scope, targets, duration, _note("reason", reason), _note("by", by))
    _note_if_secret(key)


def resume(*, queue: str | None = None, key: str | None = None, job: Any = None) -> bool:
    """Return whether it was paused. For a key, this also ends a snooze's pause."""
    return pauses.resume(*_targets(queue=queue, key=key, job=job))


def set_limit(
    *,
    queue: str | None = None,
    key: str | None = None,
    concurrency: int | None = None,
    rate: str | None = None,
    reason: str = "",
    by: str = "",
) -> None:
    """Replace the override of a key or queue. Its numbers win over the code's and the settings'."""
    scope, [target] = _targets(queue=queue, key=key)
    Limit(target, concurrency=concurrency, rate=rate)
    if scope == Scope.QUEUE and concurrency is not None:
        raise ValueError("A queue has no concurrency to set: give it a rate, or use a key.")
    if concurrency is None and rate is None:
        raise ValueError("Give a concurrency or a rate to set.")
    pauses.override(scope, target, concurrency, rate, _note("reason", reason), _note("by", by))
    _note_if_secret(key)


def clear_limit(*, queue: str | None = None, key: str | None = None) -> bool:
    """Go back to the code's and the settings' numbers. Return whether there was an override."""
    scope, [target] = _targets(queue=queue, key=key)
    return pauses.clear_override(scope, target)


def _targets(**choices: Any) -> tuple[Scope, list[str]]:
    given = [(Scope(name), value) for name, value in choices.items() if value is not None]
    if len(given) != 1:
        raise TypeError(f"Give exactly one of {', '.join(choices)}.")
    [(scope, value)] = given
    if scope != Scope.JOB:
        check = validation.check_queue if scope == Scope.QUEUE else validation.check_label
        check(scope, value)
    targets = _names_of(value) if scope == Scope.JOB else [value]
    for target in targets:
        encoding.check(scope, target)
    return scope, targets


def _names_of(job: Any) -> list[str]:
    """The job's name and its aliases, under which older jobs are stored."""
    if isinstance(job, str):
        validation.check_label("job", job)
        definition = registry.find(job)
        if definition is None:  # Only the workers may know it.
            return [job]
    elif hasattr(job, "get_backend"):
        # Only a project with tasks can import the backend.
        from django_jobgroups.backend import job_class_of

        definition = job_class_of(job)._definition
    elif isinstance(job, type) and issubclass(job, Job) and job is not Job:
        definition = job._definition
    else:
        raise TypeError(f"job must be a job class, a task or a name, not {job!r}.")
    if definition.is_abstract:
        raise ValueError(f"{definition.options.name} has no jobs of its own: name a subclass.")
    return list(definition.options.names)


def _note_if_secret(key: str | None) -> None:
    if key and (shown := current_secrets().mask_key(masked_keys({key: None})[key])) != key:
        pauses.note_masked(key, shown)


def _note(what: str, text: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a string, not {text!r}.")
    return encoding.escaped(text[:MAX_REASON_LENGTH])
