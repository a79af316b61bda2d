"""A ``repr`` that masks secrets, cuts long values, makes no query and never raises."""

from contextlib import suppress
from typing import Any

from django.db.models import Manager, Model, QuerySet
from django.utils.functional import LazyObject

from django_jobgroups.masking.contents import Items, field_names, items_of
from django_jobgroups.masking.names import is_secret
from django_jobgroups.masking.secrets import MASK, Secrets
from django_jobgroups.masking.walking import Walker

MAX_SEARCHED = 10_000
# The reprs of these may make a query, and so may a model's.
MAY_QUERY = (LazyObject, QuerySet, Manager)

FORMS: dict[type, str] = {list: "[%s]", tuple: "(%s)", dict: "{%s}", set: "{%s}"}


def masked_repr(value: Any) -> str:
    return str(_Writer(value).walk(value))


def job_repr(job: Any) -> str:
    """The job's class and fields, even if this is called from its own ``__repr__``."""
    try:
        return _Writer(job).collection(job, items_of(job) or {}, depth=0)
    except Exception:
        return object.__repr__(job)


def is_generated(method: object) -> bool:
    """Whether ``@dataclass`` wrote this ``__repr__``. The test is the one that pprint uses."""
    return "__create_fn__" in getattr(getattr(method, "__wrapped__", None), "__qualname__", "")


class _Writer(Walker):
    max_depth = 10
    max_text_length = 500
    max_values_in_field = 100

    def __init__(self, root: Any) -> None:
        super().__init__(Secrets())
        with suppress(Exception):
            self.secrets.collect(root, MAX_SEARCHED)

    def items_of(self, value: Any) -> Items | None:
        is_opaque = issubclass(type(value), (*MAY_QUERY, Model)) or _has_own_repr(type(value))
        return None if is_opaque else items_of(value) or None

    def leaf(self, value: Any) -> str:
        kind = type(value)
        if issubclass(kind, MAY_QUERY):
            return self.unreadable(value)
        if issubclass(kind, Model):
            pk, name = vars(value).get(value._meta.pk.attname), value._meta.pk.name
            return f"<{value._meta.label} pk={MASK if is_secret(name, pk) else self.walk(pk)}>"
        return repr(value) if kind is str else self.text(repr(value))

    def collection(self, value: Any, items: Items, depth: int) -> str:
        kind = type(value)
        is_record = field_names(kind) is not None
        parts = []
        for key, shown in self.walk_items(items, depth, are_fields=is_record and depth == 0):
            if isinstance(items, dict):
                shown = f"{key}={shown}" if is_record else f"{self.walk(key, depth + 1)}: {shown}"
            parts.append(shown)
        text = ", ".join(parts + ["..."] * (len(parts) < len(items)))
        text += "," if kind is tuple and len(items) == 1 else ""
        if is_record:
            return f"{kind.__qualname__}({text})"
        return (
            FORMS[kind] % text if kind in FORMS else f"{kind.__name__}({FORMS[type(items)] % text})"
        )

    def unreadable(self, value: Any) -> str:
        return f"<{type(value).__name__}>"


def _has_own_repr(kind: type) -> bool:
    owner = next(base for base in kind.__mro__ if "__repr__" in vars(base))
    method = vars(owner)["__repr__"]
    # A named tuple's method comes from collections, and its class from the project.
    package = getattr(method, "__module__", owner.__module__).partition(".")[0]
    is_standard = package in ("builtins", "collections", "msgspec")
    return not (is_standard or is_generated(method) or method is job_repr)
