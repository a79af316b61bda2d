"""A carrier, and the carriers that ``JOBGROUPS["CARRY"]`` names."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import Context, ContextVar
from dataclasses import KW_ONLY, dataclass
from functools import cache, partial
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db.models import Model
from django.utils.module_loading import import_string

from django_jobgroups.conf import conf
from django_jobgroups.utils.validation import check_label


@dataclass(frozen=True, eq=False)
class Carrier:
    """Notes a value where a job is enqueued, and puts it back wherever code runs for that job."""

    name: str
    _: KW_ONLY
    capture: Callable[[], Any]
    enter: Callable[[Any], AbstractContextManager[Any]]
    load: Callable[[Any], Any] | None = None
    is_tenant: bool = False
    required: bool = False

    # How to make the carrier fit for async code, if it keeps its value in the thread.
    _advice = "Keep it in a ContextVar or an asgiref.local.Local."

    def __post_init__(self) -> None:
        check_label("A carrier's name", self.name)
        for part in ("capture", "enter", *["load"] * (self.load is not None)):
            if not callable(function := getattr(self, part)):
                raise TypeError(f"A carrier's {part} must be a function, not {function!r}.")

    def _as_metadata(self, value: Any) -> dict[str, Any]:
        return {self.name: value}

    def _value_in(self, metadata: Mapping[str, Any]) -> Any:
        return metadata.get(self.name)

    def _namespace_of(self, value: Any) -> str:
        return as_namespace(value)

    def _is_foreign(self, instance: Model) -> bool:
        """Whether the instance is known to belong to another tenant than the current one."""
        return False


def as_namespace(value: Any) -> str:
    """Plain JSON as text with no slash, since a slash ends a namespace."""
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    return text.replace("%", "%25").replace("/", "%2F")


def configured() -> tuple[Carrier, ...]:
    """The project's carriers, outermost first."""
    return _carriers_at(conf().carry)


def tenant_carrier() -> Carrier | None:
    return next((carrier for carrier in configured() if carrier.is_tenant), None)


@cache
def _carriers_at(paths: tuple[str, ...]) -> tuple[Carrier, ...]:
    carriers = tuple(map(_carrier_at, paths))
    names = [carrier.name for carrier in carriers]
    for name in {name for name in names if names.count(name) > 1}:
        raise ImproperlyConfigured(f"JOBGROUPS: two carriers in CARRY have the name {name!r}.")
    if len(tenants := [carrier.name for carrier in carriers if carrier.is_tenant]) > 1:
        raise ImproperlyConfigured(
            f"JOBGROUPS: only one carrier in CARRY can be the tenant, but {tenants} all are."
        )
    return carriers


def _carrier_at(path: str) -> Carrier:
    try:
        found = import_string(path)
    except ImportError as error:
        raise ImproperlyConfigured(f"JOBGROUPS: CARRY has {path!r}: {error}") from error
    if isinstance(found, ContextVar):
        return Carrier(found.name, capture=partial(found.get, None), enter=partial(_set, found))
    if not isinstance(found, Carrier):
        raise ImproperlyConfigured(
            f"JOBGROUPS: CARRY has {path!r}, which is neither a Carrier nor a ContextVar."
        )
    return found


@contextmanager
def _set(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(_default_of(variable) if value is None else value)
    try:
        yield
    finally:
        variable.reset(token)


def _default_of(variable: ContextVar[Any]) -> Any:
    try:
        return Context().run(variable.get)
    except LookupError:
        return None
