"""A ``repr`` that masks secrets, cuts long values, makes no query and never raises."""

from contextlib import suppress
from typing import Any

from django.db.models import Manager, Model, QuerySet
from django.utils.functional import LazyObject

from django_jobgroups.compat import unwrap
from django_jobgroups.masking.contents import Items, field_names, items_of, keys_of
from django_jobgroups.masking.names import holds_secret
from django_jobgroups.masking.secrets import MASK, Secrets

MAX_VALUES_IN_FIELD = 100
MAX_DEPTH = 10
MAX_TEXT_LENGTH = 500
MAX_SEARCHED = 10_000

FORMS: dict[type, str] = {list: "[%s]", tuple: "(%s)", dict: "{%s}", set: "{%s}"}


def masked_repr(value: Any) -> str:
    return _Writer(value).write(value, depth=0)


def job_repr(job: Any) -> str:
    """The job's class and fields, even if this is called from its own ``__repr__``."""
    try:
        return _Writer(job).write_items(type(job), items_of(job) or {}, depth=0)
    except Exception:
        return object.__repr__(job)


def is_generated(method: object) -> bool:
    """Whether ``@dataclass`` wrote this ``__repr__``. The test is the one that pprint uses."""
    return "__create_fn__" in getattr(getattr(method, "__wrapped__", None), "__qualname__", "")


class _Writer:
    def __init__(self, root: Any) -> None:
        self._values_left = MAX_VALUES_IN_FIELD
        self._secrets = Secrets()
        with suppress(Exception):
            self._secrets.collect(root, MAX_SEARCHED)

    def write(self, value: Any, depth: int) -> str:
        self._values_left -= 1
        try:
            return self._write(unwrap(value), depth)
        except Exception:
            return f"<{type(value).__name__}>"

    def write_items(self, kind: type, items: Items, depth: int) -> str:
        is_record = field_names(kind) is not None
        parts = []
        for key in keys_of(items):
            if is_record and depth == 0:
                self._values_left = MAX_VALUES_IN_FIELD
            if self._values_left <= 0 or depth >= MAX_DEPTH:
                parts.append("...")
                break
            part = repr(MASK) if holds_secret(items, key) else self.write(items[key], depth + 1)
            if isinstance(items, dict):
                part = f"{key}={part}" if is_record else f"{self.write(key, depth + 1)}: {part}"
            parts.append(part)

        text = ", ".join(parts) + ("," if kind is tuple and len(items) == 1 else "")
        if is_record:
            return f"{kind.__qualname__}({text})"
        if kind in FORMS:
            return FORMS[kind] % text
        return f"{kind.__name__}({FORMS[type(items)] % text})"

    def _write(self, value: Any, depth: int) -> str:
        kind = type(value)
        if kind is str:
            return repr(self._secrets.mask(value, MAX_TEXT_LENGTH))
        # The reprs of these may make a query.
        if issubclass(kind, LazyObject | QuerySet | Manager):
            return f"<{kind.__name__}>"
        if issubclass(kind, Model):
            pk = vars(value).get(value._meta.pk.attname)
            is_secret = holds_secret({value._meta.pk.name: pk}, value._meta.pk.name)
            return f"<{value._meta.label} pk={MASK if is_secret else self.write(pk, depth)}>"
        if not _has_own_repr(kind) and (items := items_of(value)):
            return self.write_items(kind, items, depth)
        return self._secrets.mask(repr(value), MAX_TEXT_LENGTH)


def _has_own_repr(kind: type) -> bool:
    owner = next(base for base in kind.__mro__ if "__repr__" in vars(base))
    method = vars(owner)["__repr__"]
    # A named tuple's method comes from collections, and its class from the project.
    package = getattr(method, "__module__", owner.__module__).partition(".")[0]
    is_standard = package in ("builtins", "collections", "msgspec")
    return not (is_standard or is_generated(method) or method is job_repr)
