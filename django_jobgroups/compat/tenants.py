"""Making django-tenants' schema follow the context, as a ``ContextVar`` does.

That package keeps it on the connection. Each thread has another, and an event loop's tasks share
one, so async code and its sync calls would disagree about the tenant. It also has two things that
all threads share, and that so pass from one job to another.
"""

from collections import UserDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import Any

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

SCHEMA_ATTRIBUTES = ("tenant", "schema_name", "include_public_schema")
# The search path that the session already has, which TENANT_LIMIT_SET_CALLS does not set again.
KNOWN_PATH = "search_path_set_schemas"

# By alias and attribute. Outside the block below, it is None and the connections keep their own.
_values: ContextVar[Mapping[tuple[str, str], Any] | None] = ContextVar("schemas", default=None)
_EARLIER = ("", "")  # Among the values: those from before the innermost schema_context().


@contextmanager
def schema_in_context(connection: BaseDatabaseWrapper) -> Iterator[None]:
    """Within the block, a schema is set for the context, and not for a connection."""
    if missing := {*SCHEMA_ATTRIBUTES, KNOWN_PATH} - vars(connection).keys():
        raise ImproperlyConfigured(
            f"The database {connection.alias!r} has no {min(missing)!r}. Its ENGINE is not "
            "django-tenants', or that package is of a version that django_jobgroups does not know."
        )
    if not isinstance(getattr(type(connection), KNOWN_PATH, None), property):
        _patch(type(connection))
        _unshare(connection.alias)
    token = _values.set({**(_values.get() or {}), _EARLIER: None})
    try:
        yield
    finally:
        _values.reset(token)


def _patch(backend: type) -> None:
    for name in SCHEMA_ATTRIBUTES:
        setattr(backend, name, _SchemaAttribute(name))
    setattr(backend, KNOWN_PATH, property(_get_known_path, _set_known_path))


@cache
def _unshare(alias: str) -> None:
    utils, models = import_module("django_tenants.utils"), import_module("django_tenants.models")
    for kind in (utils.schema_context, utils.tenant_context, models.TenantMixin):
        _unshare_blocks(kind)
    _unshare_content_types(alias)


def _unshare_blocks(kind: Any) -> None:
    """These note the earlier tenant on themselves, but one can serve all jobs, as a decorator."""
    enter, leave = kind.__enter__, kind.__exit__

    def enter_in_context(block: Any) -> Any:
        earlier, entered = _values.get(), enter(block)
        if earlier is not None:
            _values.set({**(_values.get() or {}), _EARLIER: earlier})
        return entered

    def leave_in_context(block: Any, *error: Any) -> Any:
        earlier = (_values.get() or {}).get(_EARLIER)
        try:
            return leave(block, *error)
        finally:
            if earlier is not None:
                _values.set(earlier)

    kind.__enter__, kind.__exit__ = enter_in_context, leave_in_context


def _unshare_content_types(alias: str) -> None:
    """Their ids differ between schemas, but Django caches them by database."""
    options, by_schema = apps.get_model("contenttypes", "ContentType")._meta, _CacheBySchema(alias)
    for manager in (*options.local_managers, *options.managers):
        vars(manager)["_cache"] = by_schema


class _CacheBySchema(UserDict[Any, Any]):
    def __init__(self, alias: str) -> None:
        super().__init__()
        self._alias = alias

    def __getitem__(self, using: str) -> Any:
        return self.data.setdefault((using, _schema_of(connections[self._alias])), {})

    def setdefault(self, using: str, default: Any = None) -> Any:
        return self[using]

    def clear(self) -> None:
        self.data.clear()


class _SchemaAttribute:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, connection: BaseDatabaseWrapper | None, owner: type) -> Any:
        if connection is None:
            return self
        own = vars(connection)[self._name]
        if (values := _values.get()) and _follows_context(connection):
            return values.get((connection.alias, self._name), own)
        return own

    def __set__(self, connection: BaseDatabaseWrapper, value: Any) -> None:
        if (values := _values.get()) is not None and _follows_context(connection):
            _values.set({**values, (connection.alias, self._name): value})
        else:
            vars(connection)[self._name] = value


def _follows_context(connection: BaseDatabaseWrapper) -> bool:
    """Those in ``django.db.connections`` do. A second one that a job makes keeps its own schema."""
    state, registered = vars(connection), vars(connections)["_connections"]
    if "_follows" not in state and getattr(registered, state.get("alias", ""), None) is connection:
        state["_follows"] = True  # For good, as sync_to_async() can take it to another thread.
    return "_follows" in state


def _get_known_path(connection: Any) -> Any:
    state = vars(connection)
    return state[KNOWN_PATH] if state.get("_path_is_of") == _schema_of(connection) else None


def _set_known_path(connection: Any, path: Any) -> None:
    vars(connection).update({KNOWN_PATH: path, "_path_is_of": path and _schema_of(connection)})


def _schema_of(connection: Any) -> tuple[str, bool]:
    return connection.schema_name, connection.include_public_schema
