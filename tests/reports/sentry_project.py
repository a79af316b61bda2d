"""A project that follows the manual, and writes down what Sentry got when its worker stops."""

import json
import logging
import os
from pathlib import Path

import sentry_sdk
from django.dispatch import receiver
from sentry_sdk.integrations.django import DjangoIntegration
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport

from django_jobgroups import signals
from tests.reports.leaks import Refused
from tests.reports.manual import code_in

events, envelopes = [], []


class InMemory(Transport):
    def capture_envelope(self, envelope):
        envelopes.append(envelope.serialize())
        if event := envelope.get_event():
            events.append(event)


def before_send(event, hint):
    _, error, _ = hint.get("exc_info", [None] * 3)
    event.setdefault("extra", {})["is_refusal"] = isinstance(error, Refused)
    return event


def sampler(context):
    """All that the manual's sampler could keep, or without the recipe, everything."""
    return not recipe or sampling["traces_sampler"](context) > 0


exec(code_in("Sentry's tracing"), sampling := {})
recipe = os.environ.get("RECIPE", "job_errored")
only_failures = recipe == "job_failed"
logs = LoggingIntegration(event_level=logging.ERROR)
sentry_sdk.init(
    dsn="http://key@127.0.0.1/1",
    transport=InMemory,
    before_send=before_send,
    release="test",
    attach_stacktrace=True,
    auto_enabling_integrations=False,
    integrations=[DjangoIntegration(), *([] if only_failures else [logs])],
    traces_sampler=sampler if os.environ.get("ENVELOPES") else None,
)
if recipe:
    exec(code_in("Sentry").replace("job_errored", recipe))


@receiver(signals.worker_stopped)
def write_report(**kwargs):
    if path := os.environ.get("ENVELOPES"):
        sentry_sdk.flush()
        Path(path).write_bytes(b"".join(envelopes))
    with Path(os.environ["REPORT"]).open("a") as report:  # A timeout brings a second process.
        report.writelines(f"{json.dumps(event)}\n" for event in events)
