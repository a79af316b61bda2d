"""A job's stored JSON and errors made fit to show: secrets masked, and long values cut."""

import json
import re
from itertools import islice

from django.utils.text import Truncator
from django.utils.translation import gettext as _

from django_jobgroups.job import registry
from django_jobgroups.masking.secrets import Secrets
from django_jobgroups.masking.walking import Walker

MAX_MESSAGE_LENGTH = 200
# Where many jobs are shown at once, larger arguments are not searched for secrets.
MAX_SEARCHED_BYTES = 200_000
MEMBER = re.compile(r"    \| ([\w.<>]+(?:: .*)?)")


class Masker(Walker):
    """Remembers the secrets in a job's fields, so that it can mask the same in the job's errors."""

    max_text_length = 2000
    max_values_in_field = 300

    def __init__(self, job_name: str, *documents: str) -> None:
        super().__init__(Secrets())
        definition = registry.find(job_name)
        self._job_class = definition.job_class if definition else None
        for document in documents:
            self.secrets.collect_stored(self._job_class, document)

    def fields(self, stored: str, indent: int | None = 2) -> dict[str, str]:
        """Each top-level field's name, and its value as JSON."""
        fields = self.secrets.collect_stored(self._job_class, stored)
        if fields is None:
            return {"": _("Not shown, because it cannot be read as a JSON object.")}
        return {
            name: json.dumps(value, indent=indent, ensure_ascii=False)
            if name != "…"
            else str(value)
            for name, value in self.shown_items(fields, depth=0, are_fields=True)
        }

    def preview(self, stored: str) -> str:
        """The fields in one line."""
        return ", ".join(f"{name}={value}" for name, value in self.fields(stored, None).items())

    def error(self, text: str) -> str:
        return self.secrets.mask_traceback(text)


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
