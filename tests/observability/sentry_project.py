"""A project that follows the manual, and writes down what Sentry got when its worker stops."""

import json
import os
from pathlib import Path

import sentry_sdk
from django.dispatch import receiver
from sentry_sdk.integrations.django import DjangoIntegration
from sentry_sdk.transport import Transport

from django_jobgroups import signals
from tests.observability.manual import code_in

events = []


class InMemory(Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            events.append(event)


sentry_sdk.init(
    dsn="http://key@127.0.0.1/1",
    transport=InMemory,
    release="test",
    auto_enabling_integrations=False,
    integrations=[DjangoIntegration()],
)
exec(code_in("Sentry"))


@receiver(signals.worker_stopped)
def write_report(**kwargs):
    Path(os.environ["REPORT"]).write_text(json.dumps(events))
