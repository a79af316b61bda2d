import json
import os
from datetime import timedelta
from pathlib import Path

import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import (
    BatchSpanProcessor,
    ConsoleSpanExporter,
    SimpleSpanProcessor,
)
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from django_jobgroups import Job, Snooze, current_job, tracing
from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.testing import drain, run
from tests.reports.leaks import SECRET, Charge
from tests.reports.manual import code_in
from tests.testapp.jobs import Flaky, Gate, Noop, wait_at_gate

pytestmark = pytest.mark.django_db

if report := os.environ.get("SPANS"):  # In the worker of the last test.
    exporter = ConsoleSpanExporter(
        out=Path(report).open("a"),  # noqa: SIM115
        formatter=lambda span: span.to_json(indent=None) + "\n",
    )
    trace.set_tracer_provider(TracerProvider())
    trace.get_tracer_provider().add_span_processor(
        BatchSpanProcessor(exporter, schedule_delay_millis=3_600_000)
    )
    exec(code_in("OpenTelemetry"))


class Looks(Job):
    class Meta:
        keep_result = True

    async def perform(self):
        return [trace.get_current_span().name, baggage.get_baggage("tenant")]


class Pauses(Job):
    def perform(self):
        if group := current_job().group:
            group.cancel()
            current_job().raise_if_stopping()
        raise Snooze(timedelta(hours=1))


class Spans:
    def __init__(self):
        self.exporter, self.provider = InMemorySpanExporter(), TracerProvider()
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))

    def request(self):
        return self.provider.get_tracer("web").start_as_current_span("request")

    def of_jobs(self):
        return [span for span in self.exporter.get_finished_spans() if span.name != "request"]


@pytest.fixture
def spans():
    spans = Spans()
    tracing.instrument(spans.provider)
    yield spans
    tracing.uninstrument()


def test_each_attempt_is_linked_to_the_request(spans):
    with spans.request() as request, JobGroup.objects.open(on_completion_job=Noop()) as group:
        group.enqueue_many([Flaky()])
    job = JobRecord.objects.get()
    drain(raise_errors=False)

    first, second, callback = spans.of_jobs()
    for span in (first, second, callback):
        assert span.context.trace_id == request.context.trace_id
        assert span.parent.span_id == span.links[0].context.span_id == request.context.span_id
        assert span.attributes["jobgroups.group_id"] == group.pk
    assert (first.name, first.kind) == (job.name, trace.SpanKind.CONSUMER)
    assert first.attributes["messaging.message.id"] == str(job.pk)
    assert [span.attributes["jobgroups.attempt"] for span in (first, second)] == [1, 2]
    assert (first.status.is_ok, second.status.is_ok) == (False, True)
    assert [event.attributes["exception.type"] for event in first.events] == ["ValueError"]


def test_the_recorded_exception_is_masked(spans):
    Charge(api_token=SECRET).enqueue()
    drain(raise_errors=False)
    [span] = spans.of_jobs()
    assert SECRET not in span.to_json()
    recorded = span.events[0].attributes
    assert recorded["exception.type"] == "tests.reports.leaks.Refused"
    assert recorded["exception.message"] == "******** was refused"
    assert "in perform" in recorded["exception.stacktrace"]


def test_new_trace_keeps_only_the_link(spans):
    tracing.instrument(spans.provider, new_trace=True)
    with spans.request() as request:
        run(Noop())
    [span] = spans.of_jobs()
    assert span.parent is None
    assert span.links[0].context.span_id == request.context.span_id


def test_the_job_runs_in_its_span_with_the_callers_baggage(spans):
    token = context.attach(baggage.set_baggage("tenant", "acme"))
    job = Looks().enqueue()
    context.detach(token)
    drain()
    assert job.result() == [job.name, "acme"]


def test_a_job_from_outside_any_span_starts_a_trace(spans):
    assert Noop().enqueue().metadata == ""
    with spans.request():
        drain()
    [span] = spans.of_jobs()
    assert (span.parent, span.links) == (None, ())


def test_a_snooze_or_a_cancel_is_no_error(spans):
    Pauses().enqueue(priority=1)
    JobGroup.objects.create().enqueue(Pauses())
    drain()
    assert [(span.status.is_ok, span.events[0].name) for span in spans.of_jobs()] == [
        (True, "snoozed"),
        (True, "cancelled"),
    ]


def test_uninstrument(spans):
    tracing.uninstrument()
    with spans.request():
        assert Noop().enqueue().metadata == ""
    drain()
    assert spans.of_jobs() == []


def test_a_worker_that_must_abandon_a_job_still_exports_its_spans(spans, jobworker, tmp_path):
    with spans.request() as request:
        Noop().enqueue(priority=1)
        Gate().enqueue()
    report = tmp_path / "spans.jsonl"
    worker = jobworker("--grace", 0, "--threads", 1, env={"SPANS": str(report)})
    wait_at_gate()
    assert worker.stop() == 0
    assert json.loads(report.read_text())["parent_id"] == f"0x{request.context.span_id:016x}"
