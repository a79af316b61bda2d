"""Where a job was enqueued, such as for which tenant, and going back there outside an attempt."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import msgspec

from django_jobgroups import signals
from django_jobgroups.arguments.codec import Codec
from django_jobgroups.carriers import carrying
from django_jobgroups.exceptions import UnknownJob
from django_jobgroups.job import registry

# The key in the metadata of the span that enqueued the job.
TRACE_KEY = "opentelemetry"


@dataclass(frozen=True)
class Origin:
    """The ``context`` of ``job_loading``."""

    name: str
    metadata: dict[str, Any]


@contextmanager
def restored(name: str, metadata: str) -> Iterator[None]:
    """Let carriers and receivers put back what they noted. Their errors stop the block."""
    definition = registry.find(name)
    origin = Origin(name, carrying.from_stored(metadata))
    sender = definition.job_class if definition else Origin
    with (
        carrying.entered(metadata),
        signals.job_loading.requiring(sender, job=None, context=origin),
    ):
        yield


def load_job(name: str, arguments: str, metadata: str) -> Any:
    if not (definition := registry.find(name)):
        raise UnknownJob(f"No job class has the name {name!r}.")
    return _load(definition.arguments, name, arguments, metadata)


def load_result(name: str, value: str, metadata: str) -> Any:
    """Load a result as its job declares it, or as plain JSON if the class is gone."""
    if not (definition := registry.find(name)):
        return msgspec.json.decode(value)
    return _load(definition.result, name, value, metadata)


def _load(codec: Codec, name: str, text: str, metadata: str) -> Any:
    if not codec.may_query:
        return codec.load(text)
    with restored(name, metadata):
        return codec.load(text)
