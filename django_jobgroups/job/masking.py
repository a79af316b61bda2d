"""A job's stored JSON and errors made fit to show: secrets masked, and long values cut."""

import json
import re
from itertools import islice
from typing import Any, Self

from django.utils.text import Truncator
from django.utils.translation import gettext as _

from django_jobgroups.job import registry
from django_jobgroups.masking.contents import keys_of
from django_jobgroups.masking.names import holds_secret
from django_jobgroups.masking.secrets import MASK, Secrets
from django_jobgroups.utils import formatting

MAX_FIELDS = 100
MAX_VALUES_IN_FIELD = 300
MAX_DEPTH = 20
MAX_TEXT_LENGTH = 2000


class Masker:
    """Remembers the secrets in the fields, so that it can mask the same in the job's errors."""

    def __init__(self, job_name: str) -> None:
        definition = registry.find(job_name)
        self._job_class = definition.job_class if definition else None
        self._secrets = Secrets()
        self._values_left = 0

    @classmethod
    def knowing(cls, job_name: str, *documents: str) -> Self:
        masker = cls(job_name)
        for document in documents:
            masker._secrets.collect_stored(masker._job_class, document)
        return masker

    def fields(self, stored: str, indent: int | None = 2) -> dict[str, str]:
        """Each top-level field's name and its value as JSON."""
        fields = self._secrets.collect_stored(self._job_class, stored)
        if fields is None:
            return {"": _("Not shown, because it cannot be read as a JSON object.")}
        shown = {}
        for name in islice(fields, MAX_FIELDS):
            self._values_left = MAX_VALUES_IN_FIELD
            value = self._item(fields, name, depth=0)
            shown[self._text(name)] = json.dumps(value, indent=indent, ensure_ascii=False)
        if len(fields) > MAX_FIELDS:
            shown["…"] = _more(len(fields) - MAX_FIELDS)
        return shown

    def error(self, text: str) -> str:
        return self._secrets.mask_traceback(text)

    def _item(self, items: Any, key: str | int, depth: int) -> Any:
        self._values_left -= 1
        value = items[key]
        if holds_secret(items, key):
            return MASK
        if isinstance(value, dict | list):
            return self._collection(value, depth + 1) if depth < MAX_DEPTH else "…"
        return self._text(value) if isinstance(value, str) else value

    def _collection(self, items: dict[str, Any] | list[Any], depth: int) -> Any:
        shown: dict[Any, Any] = {}
        for number, key in enumerate(keys_of(items)):
            if self._values_left <= 0:
                shown["…"] = _more(len(items) - number)
                break
            shown[self._text(key) if isinstance(key, str) else key] = self._item(items, key, depth)
        return shown if isinstance(items, dict) else list(shown.values())

    def _text(self, text: str) -> str:
        return self._secrets.mask(text, MAX_TEXT_LENGTH)


def _more(items: int) -> str:
    return _("… %s more") % formatting.number(items)


MAX_MESSAGE_LENGTH = 200
MEMBER = re.compile(r"    \| ([\w.<>]+(?:: .*)?)")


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
