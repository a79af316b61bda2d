"""Whether a value came back from JSON as it went in: equal, and of the same type."""

import reprlib
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from django.utils.functional import Promise
from django.utils.safestring import SafeString

SCALARS = frozenset({str, int, float, bool, type(None)})


def find_change(sent: Any, received: Any) -> str | None:
    """Describe the first difference, starting with its path, such as ``.rows[3]``."""
    kind = type(received)
    # Unlike type(), __class__ sees through lazy objects such as request.user.
    if sent.__class__ is not kind:
        if kind is str and isinstance(sent, Promise | SafeString) and str(sent) == received:
            return None
        return _describe(sent, received)
    if kind in SCALARS:
        return None if sent == received else _describe(sent, received)
    for listing in ("__dataclass_fields__", "__struct_fields__"):
        if (names := getattr(kind, listing, None)) is not None:
            return _find_in_fields(sent, received, names)
    if isinstance(received, list | tuple | dict | set | frozenset):
        return _find_in_collection(sent, received)
    if kind is datetime and sent.utcoffset() is not None and received.tzinfo:
        # Python never finds a time in a repeated hour equal to one in another zone.
        sent, received = sent.astimezone(UTC), received.astimezone(UTC)
    return None if sent is received or sent == received else _describe(sent, received)


def _find_in_fields(sent: Any, received: Any, names: Iterable[str]) -> str | None:
    for name in names:
        ours, theirs = getattr(sent, name, None), getattr(received, name, None)
        if ours is not theirs and (change := find_change(ours, theirs)):
            return f".{name}{change}"
    return None


def _find_in_collection(sent: Any, received: Any) -> str | None:
    if len(sent) != len(received):
        return _describe(sent, received)
    triples: Iterable[tuple[Any, Any, Any]]
    if isinstance(received, dict):
        if change := _find_in_collection(list(sent), list(received)):
            return f".keys(){change}"
        triples = zip(sent, sent.values(), received.values(), strict=True)
    elif isinstance(received, list | tuple):
        triples = zip(range(len(sent)), sent, received, strict=True)
    else:
        twins = {member: member for member in received}
        triples = ((member, member, twins.get(member)) for member in sent)
    for key, ours, theirs in triples:
        if ours is not theirs and (change := find_change(ours, theirs)):
            return f"[{reprlib.repr(key)}]{change}"
    return None


def _describe(sent: object, received: object) -> str:
    return (
        f": {reprlib.repr(sent)} ({sent.__class__.__name__}) would come back as "
        f"{reprlib.repr(received)} ({type(received).__name__})"
    )
