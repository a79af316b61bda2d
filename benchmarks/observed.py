"""A URL configuration, which workers import, that turns on tracing and the docs' Sentry recipe."""

import re
from pathlib import Path

import sentry_sdk
from opentelemetry.sdk.trace import TracerProvider
from sentry_sdk.envelope import Envelope
from sentry_sdk.transport import Transport

from django_jobgroups import tracing

urlpatterns: list[object] = []


class Nowhere(Transport):
    def capture_envelope(self, envelope: Envelope) -> None:
        pass


tracing.instrument(tracer_provider=TracerProvider())
sentry_sdk.init(dsn="http://key@127.0.0.1/1", transport=Nowhere)

_page = (Path(__file__).parents[1] / "docs" / "observability.md").read_text()
exec(re.findall(r"```python\n(import sentry_sdk.*?)```", _page, re.DOTALL)[0])
