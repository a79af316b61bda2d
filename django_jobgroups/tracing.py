"""OpenTelemetry spans for attempts. Needs the ``opentelemetry`` extra."""

from collections.abc import Iterator
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry import propagate, trace

from django_jobgroups import JobContext, Snooze, signals
from django_jobgroups.exceptions import Stopping
from django_jobgroups.job.context import current_secrets
from django_jobgroups.job.origin import TRACE_KEY
from django_jobgroups.masking.errors import masked_error

__all__ = ["instrument", "uninstrument"]

UID = "django_jobgroups.tracing"


def instrument(
    tracer_provider: trace.TracerProvider | None = None, *, new_trace: bool = False
) -> None:
    """Give each attempt a span, linked to the span that enqueued its job.

    It is also that span's child, unless ``new_trace`` is set.
    """
    uninstrument()
    tracer = trace.get_tracer("django_jobgroups", tracer_provider=tracer_provider)

    @signals.around(signals.job_started, thread_sensitive=False, dispatch_uid=UID)
    def trace_attempt(context: JobContext, **kwargs: Any) -> Iterator[None]:
        remote = propagate.extract(context.metadata.get(TRACE_KEY, {}))
        origin = trace.get_current_span(remote).get_span_context()
        span = tracer.start_span(
            context.name,
            context=trace.set_span_in_context(trace.INVALID_SPAN, remote) if new_trace else remote,
            kind=trace.SpanKind.CONSUMER,
            links=[trace.Link(origin)] if origin.is_valid else [],
            attributes=_attributes(context),
        )
        token = otel_context.attach(trace.set_span_in_context(span, remote))
        try:
            yield
        except (Snooze, Stopping) as pause:
            span.add_event("snoozed" if isinstance(pause, Snooze) else _stop_of(context))
        except BaseException as error:
            span.record_exception(masked_error(error, current_secrets()))
            kind = f"{type(error).__module__}.{type(error).__qualname__}".removeprefix("builtins.")
            span.set_attribute("error.type", kind)
            span.set_status(trace.StatusCode.ERROR, kind)
        finally:
            otel_context.detach(token)
            span.end()

    def flush(**kwargs: Any) -> None:
        # A process that leaves jobs running skips the exit handlers, the SDK's among them.
        provider = tracer_provider or trace.get_tracer_provider()
        if force_flush := getattr(provider, "force_flush", None):
            force_flush()

    signals.job_enqueuing.connect(_remember_origin, dispatch_uid=UID)
    signals.worker_stopped.connect(flush, weak=False, dispatch_uid=UID)


def uninstrument() -> None:
    for signal in (signals.job_enqueuing, signals.job_started, signals.worker_stopped):
        signal.disconnect(dispatch_uid=UID)


def _remember_origin(metadata: dict[str, Any], **kwargs: Any) -> None:
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    if carrier:
        metadata[TRACE_KEY] = carrier


def _stop_of(context: JobContext) -> str:
    return "cancelled" if context._claim.notes.is_cancelled else "handed back"


def _attributes(context: JobContext) -> dict[str, str | int]:
    return {
        "messaging.system": "django_jobgroups",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": context.queue,
        "messaging.message.id": str(context.id),
        "jobgroups.attempt": context.attempt,
        **({"jobgroups.group_id": context.group_id} if context.group_id else {}),
    }
