"""A job's stored JSON made fit to show: secrets masked at any depth, and long values cut."""

import inspect
import json
import re
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import msgspec
from django.utils.text import camel_case_to_spaces
from django.utils.translation import gettext as _

from django_jobgroups import registry
from django_jobgroups.monitoring import wording

MASK = "********"
MAX_FIELDS = 100
MAX_VALUES_IN_FIELD = 300
MAX_DEPTH = 20
MAX_TEXT_LENGTH = 2000
# A shorter secret would also match the line numbers and ordinary words of a traceback.
MIN_SECRET_LENGTH = 4

# The short ones count only as whole words, so that "author" and "keyword" stay readable.
SECRET_NAME = re.compile(
    r"passw|passphrase|passcode|secret|token|credential|signature|cookie|authori[sz]ation"
    r"|(api|access|private|auth)key|session.?id|card.?number"
    r"|(?<![a-z])(keys?|auth|pass|pwd|pin|otp|dsn|jwt|bearer|cv[cv]|ssn)(?![a-z])"
)
# A password in a URL, an Authorization header's value, and a pair in a query or connection string.
SECRET_IN_TEXT = re.compile(
    r"://[^\s:/@]*:(?P<password>[^\s/]+)@"
    r"|\bBearer (?P<bearer>\S+)"
    r"|(?<![\w-])(?P<name>[\w-]{1,60})=(?P<value>[^\s&;?]+)"
)


class Masker:
    """Remembers what it has masked, so that it can mask the same in the job's errors."""

    def __init__(self, job_name: str) -> None:
        self._parameters = _positional_parameters(job_name)
        self._secrets: set[str] = set()
        self._values_left = 0

    def fields(self, stored: str, indent: int | None = 2) -> dict[str, str]:
        """Each top-level field's name and its value as JSON."""
        try:
            fields = msgspec.json.decode(stored or "{}", type=dict[str, Any])
        except (msgspec.DecodeError, RecursionError):
            return {"": _("Not shown, because it cannot be read as a JSON object.")}
        if self._parameters and isinstance(fields.get("args"), list):
            fields["args"] = dict(zip(self._argument_names(), fields["args"], strict=False))
        shown = {}
        for name, value in islice(fields.items(), MAX_FIELDS):
            self._values_left = MAX_VALUES_IN_FIELD
            masked = self._mask(value, _looks_secret(name), depth=0)
            shown[self._text(name)] = json.dumps(masked, indent=indent, ensure_ascii=False)
        if len(fields) > MAX_FIELDS:
            shown["…"] = _more(len(fields) - MAX_FIELDS)
        return shown

    def error(self, text: str) -> str:
        text = SECRET_IN_TEXT.sub(self._mask_url_or_header, text)
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, MASK).replace(repr(secret)[1:-1], MASK)
        return text

    def _argument_names(self) -> Iterator[str]:
        yield from self._parameters
        # Any further ones belong to the last parameter, as with *tokens.
        yield from (f"{self._parameters[-1]}+{number}" for number in count(1))

    def _mask(self, value: Any, is_secret: bool, depth: int) -> Any:
        self._values_left -= 1
        if isinstance(value, dict | list):
            masked = self._mask_items(value, is_secret, depth + 1) if depth < MAX_DEPTH else "…"
            return MASK if is_secret else masked
        if is_secret and not isinstance(value, bool | None):
            return self._hide(str(value))
        return self._text(value) if isinstance(value, str) else value

    def _mask_items(self, items: dict[str, Any] | list[Any], is_secret: bool, depth: int) -> Any:
        masked: dict[Any, Any] = {}
        for key, item in items.items() if isinstance(items, dict) else enumerate(items):
            if self._values_left <= 0:
                masked["…"] = _more(len(items) - len(masked))
                break
            hides = is_secret or any(map(_looks_secret, _names_of(key, items)))
            masked[self._text(key) if isinstance(key, str) else key] = self._mask(
                item, hides, depth
            )
        return masked if isinstance(items, dict) else list(masked.values())

    def _text(self, text: str) -> str:
        # Masked beyond the cut, which could otherwise leave half a secret unrecognised.
        masked = SECRET_IN_TEXT.sub(self._mask_match, text[: 2 * MAX_TEXT_LENGTH])
        return f"{masked[:MAX_TEXT_LENGTH]}…" if len(text) > MAX_TEXT_LENGTH else masked

    def _mask_match(self, match: re.Match[str]) -> str:
        part = str(match.lastgroup)
        before = match.string[match.start() : match.start(part)]
        after = match.string[match.end(part) : match.end()]
        if match["name"] and not _looks_secret(match["name"]):
            # The value may be a URL with a password of its own.
            return before + re.sub(r"(?<=:)[^\s/:]+(?=@)", MASK, match[part])
        return before + self._hide(match[part]) + after

    def _mask_url_or_header(self, match: re.Match[str]) -> str:
        # In a traceback's source lines, name=value is a keyword argument.
        in_query = match.string[match.start() - 1 : match.start()] in ("?", "&")
        return match[0] if match["name"] and not in_query else self._mask_match(match)

    def _hide(self, secret: str) -> str:
        if len(secret) >= MIN_SECRET_LENGTH:
            self._secrets.add(secret)
        return MASK


def _positional_parameters(job_name: str) -> list[str]:
    """For a ``django.tasks`` task, whose row has no names for them. Otherwise none."""
    definition = registry.find(job_name)
    task: Any = getattr(definition and definition.job_class, "task", None)
    if not hasattr(task, "takes_context"):
        return []
    parameters = list(inspect.signature(task.func).parameters.values())[task.takes_context :]
    return [p.name for p in parameters if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]


def _names_of(key: Any, items: dict[str, Any] | list[Any]) -> list[Any]:
    """What names an item: its key, and a label as in ["Cookie", …] or {"name": …, "value": …}."""
    if isinstance(items, list):
        return items[:1] if key == 1 and len(items) == 2 else []
    return [key, items.get("name")] if key == "value" else [key]


def _looks_secret(name: object) -> bool:
    return isinstance(name, str) and bool(
        SECRET_NAME.search(name[:200].lower())
        or SECRET_NAME.search(camel_case_to_spaces(name[:200]))
    )


def _more(items: int) -> str:
    return _("… %s more") % wording.number(items)
