"""Keeping jobs' secrets out of what is sent to Sentry, in a project that uses it."""

import re
import sys
from contextvars import ContextVar
from datetime import datetime
from functools import cache
from typing import Any

from django_jobgroups.compat.sentry import intercept
from django_jobgroups.job.context import current_secrets, running_job
from django_jobgroups.masking.contents import Items
from django_jobgroups.masking.errors import original_of
from django_jobgroups.masking.walking import Walker

# The other parts of an event are the SDK's own ids, times and versions.
PARTS = {
    *("exception", "threads", "message", "logentry", "breadcrumbs", "spans"),
    *("extra", "tags", "contexts", "user", "request", "transaction"),
}
PACKAGE = "django_jobgroups"
DEPENDENCIES = {"django", "psycopg", "asgiref", *sys.stdlib_module_names}
PROBE = "django_jobgroups.probe"

Frame = dict[str, Any]

_last_error: ContextVar[BaseException | None] = ContextVar("last_error", default=None)


def install(**kwargs: object) -> None:
    """Does nothing unless the project has imported the SDK, or if it is done already."""
    if hasattr(sdk := sys.modules.get("sentry_sdk"), "init"):
        _install_in(sdk)


@cache
def _install_in(sdk: Any) -> bool:
    return intercept(sdk, _process, _mask_stack, _mask_telemetry)


def sees_every_event() -> bool:
    """Whether what is sent passes through the masking. True if the project has no Sentry."""
    if not (sdk := sys.modules.get("sentry_sdk")):
        return True
    is_installed, hint = _install_in(sdk), {PROBE: False}
    sdk.Scope().apply_to_event({}, hint)
    return is_installed and hint[PROBE]


def _process(event: dict[str, Any], hint: dict[str, Any] | None) -> dict[str, Any] | None:
    if hint and PROBE in hint:
        hint[PROBE] = True
    # A cause's stack goes on from that of its effect, which comes later in the event.
    values = *_values_in(event, "threads"), *reversed(_values_in(event, "exception"))
    frames = [frame for value in values for frame in _frames_in(value.get("stacktrace"))]
    # These hold the arguments of jobs other than the running one, so they cannot be masked.
    _drop_our_variables(frames)
    breadcrumbs = _values_in(event, "breadcrumbs")
    breadcrumbs[:] = map(_without_our_parameters, breadcrumbs)

    if running_job.get() is None and not any(_package_of(frame) == PACKAGE for frame in frames):
        return event
    if running_job.get() and hint and hint.get("exc_info") and _is_duplicate(hint):
        return None
    walker = _EventWalker(current_secrets())
    for part in event.keys() & PARTS:
        event[part] = walker.walk(event[part])
    return event


def _mask_stack(stack: dict[str, Any]) -> None:
    _drop_our_variables(_frames_in(stack))
    if running_job.get():
        _EventWalker(current_secrets()).mask_frames(stack)


def _mask_telemetry(telemetry: Any) -> None:
    if running_job.get() is None:
        return
    walker = _EventWalker(current_secrets())
    if isinstance(telemetry, dict):  # A log or a metric.
        for part in telemetry.keys() & {"name", "body", "attributes"}:
            telemetry[part] = walker.walk(telemetry[part])
    else:
        telemetry.name = walker.walk(telemetry.name)
        attributes = telemetry.get_attributes()
        masked = walker.walk(attributes)
        attributes.clear()
        attributes.update(masked)


def _values_in(event: dict[str, Any], part: str) -> list[Any]:
    found = event.get(part) or []
    values: list[Any] = found.get("values", []) if isinstance(found, dict) else found
    return values


def _frames_in(stack: dict[str, Any] | None) -> list[Frame]:
    frames: list[Frame] = (stack or {}).get("frames", [])
    return frames


def _package_of(frame: Frame) -> str:
    return str(frame.get("module")).partition(".")[0]


def _is_our_statement(sql: object) -> bool:
    """The library's tables, prepared statements and channel all have this in their names."""
    return "jobgroups" in str(sql)


def _without_our_parameters(breadcrumb: dict[str, Any]) -> dict[str, Any]:
    is_ours = breadcrumb.get("category") == "query" and _is_our_statement(breadcrumb.get("message"))
    return {**breadcrumb, "data": {}} if is_ours else breadcrumb


def _drop_our_variables(frames: list[Frame]) -> None:
    """From the library's frames, and from those that work for them."""
    is_ours = False
    for frame in frames:
        package, variables = _package_of(frame), frame.get("vars") or {}
        is_ours = (
            package == PACKAGE
            or (is_ours and package in DEPENDENCIES)
            or ("params" in variables and _is_our_statement(variables.get("sql")))  # A wrapper's.
        )
        if is_ours:
            frame.pop("vars", None)


def _is_duplicate(hint: dict[str, Any]) -> bool:
    """Whether the error was just reported. Sentry takes the log's masked copy for another."""
    kind, reported, traceback = hint["exc_info"]
    error = original_of(reported)
    hint["exc_info"] = kind, error, traceback  # For the project's before_send.
    last = _last_error.get()
    _last_error.set(reported)
    return last is not None and last is not reported and original_of(last) is error


class _EventWalker(Walker):
    def key(self, key: str) -> str:
        """A key that looks like one of the SDK's own stays, or the event would lose its shape."""
        return key if re.fullmatch(r"[a-z_]{1,20}", key) else self.text(key)

    def leaf(self, value: Any) -> Any:
        # A year in a breadcrumb's time could pass for a PIN.
        if type(value) in (str, datetime):
            return value
        text = repr(value)  # It is what the SDK will send.
        return value if (masked := self.text(text)) == text else masked

    def collection(self, value: Any, items: Items, depth: int) -> Any:
        trace = items.get("stacktrace") if isinstance(items, dict) else None
        if not (isinstance(items, dict) and isinstance(trace, dict)):
            return super().collection(value, items, depth)
        self.mask_frames(trace)
        return {
            **super().collection(value, {**items, "stacktrace": None}, depth),
            "stacktrace": trace,
        }

    def mask_frames(self, stack: dict[str, Any]) -> None:
        for frame in _frames_in(stack):
            if "vars" in frame:
                frame["vars"] = self.walk(frame["vars"])
            for name in frame.keys() & {"pre_context", "post_context"}:
                frame[name] = [self.secrets.mask(str(line), is_code=True) for line in frame[name]]
            if isinstance(line := frame.get("context_line"), str):
                frame["context_line"] = self.secrets.mask(line, is_code=True)
