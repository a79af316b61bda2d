"""The places at which sentry-sdk lets us edit what it sends."""

from collections.abc import Callable
from typing import Any

Edit = Callable[[Any], None]


def intercept(sdk: Any, process_event: Callable[..., Any], stack: Edit, telemetry: Edit) -> bool:
    """Return whether the SDK has all of those places."""
    try:
        sdk.scope.add_global_event_processor(process_event)
        _edit_stacks(sdk.client, stack)
        if hasattr(sdk.Scope, "apply_to_telemetry") or not sdk.VERSION.startswith(("1.", "2.")):
            _edit_telemetry(sdk.Scope, telemetry)
    except AttributeError:
        return False
    return True


def _edit_stacks(client: Any, edit: Edit) -> None:
    """The stack of an event without an exception is added after the processors have run."""
    take = client.current_stacktrace

    def take_and_edit(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True  # Keeps this frame out of the stack.
        edit(stack := take(*args, **kwargs))
        return stack

    client.current_stacktrace = take_and_edit


def _edit_telemetry(scope_class: Any, edit: Edit) -> None:
    """Spans, logs and metrics pass no processor, and their before_send is the project's."""
    apply = scope_class.apply_to_telemetry

    def apply_and_edit(scope: Any, telemetry: Any) -> None:
        apply(scope, telemetry)
        edit(telemetry)

    scope_class.apply_to_telemetry = apply_and_edit
