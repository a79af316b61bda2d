"""A group's failures by exception type, each with the message of one example."""

import re
from dataclasses import dataclass
from itertools import islice

from django.db.models import Case, F, Func, IntegerField, When
from django.db.models.lookups import LessThanOrEqual
from django.utils.text import Truncator

from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.monitoring.masking import Masker
from django_jobgroups.store.reports import inspection

MAX_KINDS = 20
MAX_EXAMPLE_BYTES = 200_000
MAX_MESSAGE_LENGTH = 200
MEMBER = re.compile(r"    \| ([\w.<>]+(?:: .*)?)")


@dataclass(frozen=True)
class Failures:
    error_type: str
    jobs: int
    example_id: int
    message: str


def failures_by_kind(group: JobGroup) -> list[Failures]:
    """The commonest kinds. Of a very large number of failures, only the first are counted."""
    return _with_messages(inspection.failure_kinds(group.pk)[:MAX_KINDS])


def retries_by_kind(group: JobGroup) -> list[Failures]:
    return _with_messages(inspection.retry_kinds(group.pk)[:MAX_KINDS])


def _with_messages(kinds: list[inspection.FailureKind]) -> list[Failures]:
    examples = JobRecord.objects.filter(pk__in=[kind.example_id for kind in kinds]).values_list(
        "pk",
        "name",
        "error_type",
        "last_error",
        if_small("arguments", MAX_EXAMPLE_BYTES),
        if_small("metadata", MAX_EXAMPLE_BYTES),
    )
    messages = {pk: _message(*details) for pk, *details in examples}
    return [Failures(*kind, messages.get(kind.example_id, "")) for kind in kinds]


def if_small(column: str, max_bytes: int) -> Case:
    """The column, or NULL where it is larger. A large value is not even read."""
    size = Func(column, function="octet_length", output_field=IntegerField())
    return Case(When(LessThanOrEqual(size, max_bytes), then=F(column)))


def _message(job_name: str, error_type: str, traceback: str, *documents: str | None) -> str:
    known = [document for document in documents if document is not None]
    if len(known) < len(documents):
        return ""  # It could hold a secret that the message repeats.
    masker = Masker.knowing(job_name, *known)
    return message_in(masker.error(traceback), error_type)


def message_in(traceback: str, error_type: str) -> str:
    """The exception's own message and, for a group of them, its first member's."""
    class_name = error_type.rpartition(".")[2]
    # A group's lines are framed, and its members' are indented further.
    lines = [line.removeprefix("  | ") for line in traceback.strip("\n").splitlines()] or [""]
    for position in reversed(range(len(lines))):
        raised, _, message = lines[position].partition(": ")
        if raised.rpartition(".")[2] == class_name and not raised.startswith(" "):
            members = filter(None, map(MEMBER.fullmatch, lines[position + 1 :]))
            parts = [message, *(member[1] for member in islice(members, 1))]
            return Truncator(": ".join(parts)).chars(MAX_MESSAGE_LENGTH)
    return Truncator(lines[-1]).chars(MAX_MESSAGE_LENGTH)
