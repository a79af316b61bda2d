"""Masking the running job's secrets in Sentry's events, in a project that uses Sentry."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from functools import cache
from typing import Any

from django_jobgroups.job.context import current_secrets, running_job
from django_jobgroups.masking.contents import items_of, keys_of
from django_jobgroups.masking.errors import original_of
from django_jobgroups.masking.names import holds_secret
from django_jobgroups.masking.secrets import MASK, Secrets

# The other parts of an event are the SDK's own ids, times and versions.
PARTS = {
    *("exception", "threads", "message", "logentry", "breadcrumbs", "spans"),
    *("extra", "tags", "contexts", "user", "request"),
}
MAX_DEPTH = 20
PROBE = "django_jobgroups.probe"

_last_error: ContextVar[BaseException | None] = ContextVar("last_error", default=None)


def install() -> None:
    """Does nothing unless the project has imported the SDK, or if it is done already."""
    if add := getattr(sys.modules.get("sentry_sdk.scope"), "add_global_event_processor", None):
        _install_with(add)


@cache
def _install_with(add: Callable[..., None]) -> None:
    add(_process)


def sees_every_event() -> bool:
    """True too if the project does not use the SDK."""
    if not (sdk := sys.modules.get("sentry_sdk")):
        return True
    install()
    hint = {PROBE: False}
    sdk.Scope().apply_to_event({}, hint)
    return hint[PROBE]


def _process(event: dict[str, Any], hint: dict[str, Any] | None) -> dict[str, Any] | None:
    if hint and PROBE in hint:
        hint[PROBE] = True
    if running_job.get() is None:
        return event
    if hint and hint.get("exc_info") and _is_duplicate(hint):
        return None
    secrets = current_secrets()
    for part in event.keys() & PARTS:
        event[part] = _mask(event[part], secrets, depth=0)
    return event


def _is_duplicate(hint: dict[str, Any]) -> bool:
    """Sentry goes by identity, so it takes the log's masked copy for another error."""
    kind, reported, traceback = hint["exc_info"]
    error = original_of(reported)
    hint["exc_info"] = kind, error, traceback  # For the project's before_send.
    last = _last_error.get()
    _last_error.set(reported)
    return last is not None and last is not reported and original_of(last) is error


def _mask(value: Any, secrets: Secrets, depth: int) -> Any:
    if type(value) is str:
        return secrets.mask(value)
    if type(value) is datetime:  # A breadcrumb's time, in which a year could pass for a PIN.
        return value
    try:
        if (items := items_of(value)) is None:
            # The SDK will send this object's repr.
            text = repr(value)
            return value if (masked := secrets.mask(text)) == text else masked
        if depth == MAX_DEPTH:
            return "…"
        copy = items.copy()
        for key in keys_of(items):
            if key == "stacktrace" and isinstance(items[key], dict):
                for frame in items[key].get("frames", ()):
                    _mask_frame(frame, secrets)
            else:
                hides = holds_secret(items, key)
                copy[key] = MASK if hides else _mask(items[key], secrets, depth + 1)
    except Exception:  # The SDK would send the event as it is.
        return MASK
    return copy


def _mask_frame(frame: dict[str, Any], secrets: Secrets) -> None:
    if (frame.get("module") or "").startswith("django_jobgroups."):
        frame.pop("vars", None)  # They hold the stored JSON, which the SDK may have cut anywhere.
    elif "vars" in frame:
        frame["vars"] = _mask(frame["vars"], secrets, depth=0)
    for name in frame.keys() & {"pre_context", "post_context"}:
        frame[name] = [secrets.mask(str(line), is_code=True) for line in frame[name]]
    if isinstance(line := frame.get("context_line"), str):
        frame["context_line"] = secrets.mask(line, is_code=True)
