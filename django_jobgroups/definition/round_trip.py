"""Whether a value came back from JSON as it went in: equal, and of the same type."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from django.utils.functional import Promise
from django.utils.safestring import SafeString

from django_jobgroups.masking.names import holds_secret, is_secret
from django_jobgroups.masking.reprs import masked_repr
from django_jobgroups.masking.secrets import MASK

MAX_QUOTE_LENGTH = 60
SCALARS = frozenset({str, int, float, bool, type(None)})


@dataclass
class _Change:
    sent: Any
    received: Any
    path: str = ""
    is_secret: bool = False

    def under(self, step: str, is_secret: bool = False) -> "_Change":
        # The path below a secret may quote its keys or members.
        path = step if is_secret else step + self.path
        return _Change(self.sent, self.received, path, self.is_secret or is_secret)

    def __str__(self) -> str:
        sent, received = (MASK if self.is_secret else _quote(v) for v in (self.sent, self.received))
        return (
            f"{self.path}: {sent} ({self.sent.__class__.__name__}) would come back as "
            f"{received} ({type(self.received).__name__})"
        )


def find_change(sent: Any, received: Any) -> str | None:
    """Describe the first difference, starting with its path, such as ``.rows[3]``."""
    change = _find(sent, received)
    return str(change) if change else None


def _find(sent: Any, received: Any) -> _Change | None:
    kind = type(received)
    # Unlike type(), __class__ sees through lazy objects such as request.user.
    if sent.__class__ is not kind:
        if kind is str and isinstance(sent, Promise | SafeString) and str(sent) == received:
            return None
        return _Change(sent, received)
    if kind in SCALARS:
        return None if sent == received else _Change(sent, received)
    for listing in ("__dataclass_fields__", "__struct_fields__"):
        if (names := getattr(kind, listing, None)) is not None:
            return _find_in_fields(sent, received, names)
    if isinstance(received, list | tuple | dict | set | frozenset):
        return _find_in_collection(sent, received)
    if kind is datetime and sent.utcoffset() is not None and received.tzinfo:
        # Python never finds a time in a repeated hour equal to one in another zone.
        sent, received = sent.astimezone(UTC), received.astimezone(UTC)
    return None if sent is received or sent == received else _Change(sent, received)


def _find_in_fields(sent: Any, received: Any, names: Iterable[str]) -> _Change | None:
    for name in names:
        ours, theirs = getattr(sent, name, None), getattr(received, name, None)
        if ours is not theirs and (change := _find(ours, theirs)):
            return change.under(f".{name}", is_secret(name, ours))
    return None


def _find_in_collection(sent: Any, received: Any) -> _Change | None:
    if len(sent) != len(received):
        return _Change(sent, received)
    triples: Iterable[tuple[Any, Any, Any]]
    if isinstance(received, dict):
        if change := _find_in_collection(list(sent), list(received)):
            return change.under(".keys()")
        triples = zip(sent, sent.values(), received.values(), strict=True)
    elif isinstance(received, list | tuple):
        triples = zip(range(len(sent)), sent, received, strict=True)
    else:
        twins = {member: member for member in received}
        triples = ((member, member, twins.get(member)) for member in sent)
    for key, ours, theirs in triples:
        if ours is not theirs and (change := _find(ours, theirs)):
            hides = isinstance(received, dict | list | tuple) and holds_secret(sent, key)
            return change.under(f"[{_quote(key)}]", hides)
    return None


def _quote(value: object) -> str:
    text = masked_repr(value)
    return text if len(text) <= MAX_QUOTE_LENGTH else f"{text[:MAX_QUOTE_LENGTH]}…"
