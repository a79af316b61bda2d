"""Whether a value came back from JSON as it went in: equal, as its declared type."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from functools import cache
from typing import Any, get_args, get_origin, is_typeddict

from django.utils.functional import Promise

from django_jobgroups import compat
from django_jobgroups.arguments.custom_types import converter_for, is_pydantic
from django_jobgroups.masking.names import holds_secret, is_secret
from django_jobgroups.masking.reprs import masked_repr
from django_jobgroups.masking.secrets import MASK
from django_jobgroups.utils.annotations import alternatives, field_types

MAX_QUOTE_LENGTH = 60
SCALARS = frozenset({str, int, float, bool, type(None)})
# Only these can be or hold a tuple, and so need their declared types, which are slow to find.
HOLDERS = (list, dict, tuple)
SEQUENCES = (Sequence, Collection)
# What is declared, and what else may be given for it. A float for a Decimal would work by luck.
EQUAL_KINDS: list[tuple[Any, Any]] = [
    (float | Decimal, int),
    (Enum, str | int),
    (dict, Mapping),
    (set | frozenset, set | frozenset),
    (bytes | bytearray, bytes | bytearray),
    (tuple, tuple),
]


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
        if sent == received and type(self.sent) is type(self.received):
            return f"{self.path}: this {type(self.sent).__name__} would not come back equal"
        is_tuple = isinstance(self.sent, tuple) and isinstance(self.received, list)
        advice = ". Pass list() of it, or declare it as a tuple or a Sequence" * is_tuple
        return (
            f"{self.path}: {sent} ({self.sent.__class__.__name__}) would come back as "
            f"{received} ({type(self.received).__name__}){advice}"
        )


def find_change(sent: Any, received: Any, declared: Any) -> str | None:
    """Describe the first difference, starting with its path, such as ``.rows[3]``."""
    change = _find(sent, received, declared)
    return str(change) if change else None


def _find(sent: Any, received: Any, declared: Any) -> _Change | None:
    kind: Any = type(received)
    if type(sent) is not kind:
        sent = str(sent) if issubclass(type(sent), Promise) else compat.evaluated(sent)
        if not _serves_for(sent, kind, declared):
            return _Change(sent, received)
    if kind in SCALARS or sent is received:
        return None if sent == received else _Change(sent, received)
    if (names := _fields_of(kind)) is not None:
        return _find_in_fields(sent, received, names)
    if isinstance(received, list | tuple | dict | set | frozenset):
        return _find_in_collection(sent, received, declared)
    if kind is datetime and sent.utcoffset() is not None and received.tzinfo:
        # Python never finds a time in a repeated hour equal to one in another zone.
        sent, received = sent.astimezone(UTC), received.astimezone(UTC)
    if kind.__eq__ is object.__eq__ and (converter := converter_for(kind)):
        return None if converter.dump(sent) == converter.dump(received) else _Change(sent, received)
    return None if sent == received else _Change(sent, received)


def _serves_for(sent: Any, kind: Any, declared: Any) -> bool:
    """Whether the sent value may come back as the other kind, provided that it is equal."""
    if isinstance(sent, bool) or _fields_of(kind) is not None:
        return type(sent) is kind
    if kind is list and isinstance(sent, tuple):
        return any((get_origin(each) or each) in SEQUENCES for each in alternatives(declared))
    return isinstance(sent, kind) or any(
        issubclass(kind, wanted) and isinstance(sent, given) for wanted, given in EQUAL_KINDS
    )


@cache
def _fields_of(kind: Any) -> list[str] | None:
    if is_pydantic(kind):
        return [*kind.model_fields, "model_extra", *kind.__private_attributes__]
    names = getattr(kind, "__dataclass_fields__", getattr(kind, "__struct_fields__", None))
    return None if names is None else list(names)


def _find_in_fields(sent: Any, received: Any, names: Iterable[str]) -> _Change | None:
    for name in names:
        ours, theirs = getattr(sent, name, None), getattr(received, name, None)
        if _is_plainly_equal(ours, theirs):
            continue
        declared = _field_type(type(received), name) if isinstance(theirs, HOLDERS) else Any
        if change := _find(ours, theirs, declared):
            return change.under(f".{name}", is_secret(name, ours))
    return None


def _is_plainly_equal(ours: Any, theirs: Any) -> bool:
    """The quick answer for a scalar, and for a list or a dict of them."""
    kind = type(ours)
    if kind is not type(theirs):
        return False
    if kind in SCALARS:
        return bool(ours == theirs)
    if kind is dict:
        ours, theirs = [*ours, *ours.values()], [*theirs, *theirs.values()]
    elif kind is not list:
        return ours is theirs
    kinds = list(map(type, ours))
    return SCALARS.issuperset(kinds) and kinds == list(map(type, theirs)) and ours == theirs


def _find_in_collection(sent: Any, received: Any, declared: Any) -> _Change | None:
    if len(sent) != len(received):
        return _Change(sent, received)
    triples: Iterable[tuple[Any, Any, Any]]
    if isinstance(received, dict):
        if change := _find_in_collection(list(sent), list(received), Any):
            return change.under(".keys()")
        triples = zip(sent, sent.values(), received.values(), strict=True)
    elif isinstance(received, list | tuple):
        triples = zip(range(len(sent)), sent, received, strict=True)
    else:
        twins = {member: member for member in received}
        triples = ((member, member, twins.get(member)) for member in sent)
    for key, ours, theirs in triples:
        inner = _declared_at(declared, received, key) if isinstance(theirs, HOLDERS) else Any
        if ours is not theirs and (change := _find(ours, theirs, inner)):
            hides = isinstance(received, dict | list | tuple) and holds_secret(sent, key)
            return change.under(f"[{_quote(key)}]", hides)
    return None


def _field_type(kind: Any, name: str) -> Any:
    try:
        return field_types(kind).get(name, Any)
    except NameError:  # Pydantic can resolve names that Python cannot.
        return Any


def _declared_at(declared: Any, collection: Any, key: Any) -> Any:
    for kind in () if declared is Any else alternatives(declared):
        origin = get_origin(kind) or kind
        is_collection = isinstance(origin, type) and issubclass(origin, Collection)
        # A union can have one member that is an object in JSON, and one that is an array.
        if not is_collection or issubclass(origin, Mapping) != isinstance(collection, dict):
            continue
        if is_typeddict(kind):
            return _field_type(kind, key)
        if arguments := get_args(kind):
            if origin is tuple:
                return arguments[0 if arguments[-1] is ... else key]
            return arguments[-1]
    return Any


def _quote(value: object) -> str:
    text = masked_repr(value)
    return text if len(text) <= MAX_QUOTE_LENGTH else f"{text[:MAX_QUOTE_LENGTH]}…"
