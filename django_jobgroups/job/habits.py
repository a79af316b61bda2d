"""Refusing, where a job is written, the mistakes that would otherwise show only when it runs."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from django_jobgroups.hooks import Chains, kinds_of
from django_jobgroups.utils.annotations import annotated_names, signature

_DELAY = "use retry_delay: a timedelta, or a function of the attempt's number"
_ALWAYS_AGAIN = "a job always runs again after a crash, unless it is at_most_once"

# Celery's words that nothing else is likely to be called, and what takes the place of each.
CELERY_OPTIONS = {
    "max_retries": "use max_attempts, which counts the first attempt too",
    "retry_kwargs": "use max_attempts and retry_delay",
    "autoretry_for": "use retry_on",
    "dont_autoretry_for": "use retry_on or discard_on, or raise PermanentError",
    "throws": "use discard_on",
    "default_retry_delay": _DELAY,
    **dict.fromkeys(["retry_backoff", "retry_backoff_max", "retry_jitter"], _DELAY),
    "time_limit": "use timeout, a timedelta",
    "soft_time_limit": "use timeout, and give blocking calls timeouts of their own",
    **dict.fromkeys(["acks_late", "reject_on_worker_lost"], _ALWAYS_AGAIN),
    "acks_on_failure_or_timeout": _ALWAYS_AGAIN,
    "ignore_result": "use keep_result",
    "store_errors_even_if_ignored": "a failed job's error is always kept",
    "track_started": "status() always says whether a job is running",
    "rate_limit": "have limited_by return a Limit with a rate",
    "expires": "use expires_after, a timedelta",
}
# These could be a class's own attributes, and are refused only as options.
_CELERY_KEYWORDS = {
    "bind": "call current_job() in the job",
    "base": "use mixins, or for a Job, inherit",
    "countdown": "enqueue it with run_after, a timedelta",
    "eta": "enqueue it with run_after, a datetime",
    "serializer": "arguments are always JSON",
    "task_id": "use unique_key to enqueue a job only once",
    **dict.fromkeys(["link", "link_error"], "use a group's callback jobs, or on_failure"),
    **dict.fromkeys(["routing_key", "exchange"], "name a queue"),
}
_CELERY_METHODS = {"before_start": "on_before", "on_retry": "on_error", "after_return": "on_after"}

# What the library passes to each method, beside the job itself.
PARAMETERS = {
    **dict.fromkeys(["perform", "limited_by", "key_namespace"], ()),
    **dict.fromkeys(["on_enqueue", "on_before", "on_success", "on_after"], ()),
    **dict.fromkeys(["on_error", "on_failure"], ("error",)),
    "retry_delay": ("attempt",),
}


def instead_of(name: str) -> str | None:
    """A sentence on what replaces an option of Celery's."""
    advice = CELERY_OPTIONS.get(name) or _CELERY_KEYWORDS.get(name)
    return advice and f"{name} is Celery's word: {advice}."


def refuse_celerys_words(base: type) -> None:
    own = vars(base)
    for name in sorted(own.keys() & CELERY_OPTIONS.keys() - annotated_names(base)):
        if not hasattr(own[name], "__get__"):
            raise TypeError(
                f"{instead_of(name)} Options go into `class Meta`. If {base.__name__}.{name} is an "
                "attribute of your own, annotate it, as a ClassVar or a field."
            )
    for name in sorted(own.keys() & _CELERY_METHODS.keys()):
        if inspect.isfunction(own[name]) and not kinds_of(own[name]):
            raise TypeError(
                f"{name} is Celery's word, and is never called: use {_CELERY_METHODS[name]}."
            )


def check_signatures(job_class: type, hooks: Chains) -> None:
    """Raise unless each method takes what the library will pass."""
    for name, parameters in PARAMETERS.items():
        if not callable(method := getattr(job_class, name)):
            raise TypeError(f"{name} must be a method.")
        if isinstance(inspect.getattr_static(job_class, name), staticmethod | classmethod):
            if name.startswith("on_"):
                raise TypeError(f"{name} must be a plain method.")
            check_call(name, method, parameters)
        else:
            check_call(name, method, ["self", *parameters])
    with_error = hooks.after_job_attempt_error + hooks.after_job_failure
    for hook in hooks:
        check_call(hook.__name__, hook, ["self", *["error"] * (hook in with_error)])


def check_call(name: str, function: Callable[..., Any], parameters: Iterable[str]) -> None:
    if not inspect.isfunction(function) and not inspect.ismethod(function):
        return  # Its signature need not say how it is called.
    # A decorator may supply arguments, so its wrapper is what counts.
    given, expected = signature(function, follow_wrapped=False), list(parameters)
    try:
        given.bind(*expected)
    except TypeError:
        written, called = ", ".join(given.parameters), ", ".join(expected)
        raise TypeError(f"{name}({written}) will be called as {name}({called}).") from None
