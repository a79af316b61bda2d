"""Model instances among a job's arguments: stored as references, and loaded as it starts."""

from collections import defaultdict
from functools import cache, cached_property
from typing import Any

import msgspec
from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import DEFAULT_DB_ALIAS, connections, router
from django.db.models import Manager, Model
from django.db.models.query import RawQuerySet

from django_jobgroups import compat
from django_jobgroups.conf import conf


def refer_to(instance: Model) -> dict[str, Any]:
    if not compat.is_saved(instance):
        raise ValueError(f"this {instance._meta.label} is not saved")
    reference = {"model": instance._meta.label, "pk": instance._meta.pk.value_to_string(instance)}
    # The primary, since a replica may not have the row yet when the job runs.
    database = router.db_for_write(instance.__class__, instance=instance)
    if instance._meta.app_label == "django_jobgroups":
        database = conf().database
    return reference if database == DEFAULT_DB_ALIAS else {**reference, "database": database}


class Missing(Exception):
    """An instance is gone. As a ``ValueError``, msgspec would turn it into one of its own."""

    def __init__(self, model: type[Model], pk: object, database: str) -> None:
        super().__init__(f"{model._meta.label} {pk!r} no longer exists")
        self.database = database


class Loader:
    """Loads the instances that one JSON text refers to, with a query for each model."""

    def __init__(self, text: str, takes_bare_keys: bool) -> None:
        self._text = text
        self._takes_bare_keys = takes_bare_keys
        self._has_several = text.count('"pk"') > 1
        self._loaded: dict[tuple[str, str], dict[Any, Model]] = {}

    def load(self, declared: type[Model], reference: Any) -> Model:
        if self._takes_bare_keys and isinstance(reference, int | str):
            database = router.db_for_write(declared)
            reference = {"model": declared._meta.label, "pk": reference, "database": database}
        if not _is_reference(reference):
            raise TypeError(f"Expected a saved {declared.__name__}")
        model = apps.get_model(reference["model"])
        if not issubclass(model, declared):
            raise TypeError(f"Expected a {declared.__name__}, got a {model.__name__}")
        source, pk = _source_of(reference), _key_in(reference, model)
        if source not in self._loaded and self._has_several:
            keys = {_key_in(each, model) for each in self._references.get(source, ())}
            self._loaded[source] = model._base_manager.using(source[1]).in_bulk(keys - {None})
        instance = self._loaded.get(source, {}).get(pk)
        if instance is None and (instance := _load_one(model, pk, source[1])) is None:
            raise Missing(model, reference["pk"], source[1])
        return instance

    @cached_property
    def _references(self) -> dict[tuple[str, str], list[dict[str, Any]]]:
        found, pending = defaultdict(list), [msgspec.json.decode(self._text)]
        while pending:
            value = pending.pop()
            if _is_reference(value):
                found[_source_of(value)].append(value)
            if isinstance(value, dict | list):
                pending += value.values() if isinstance(value, dict) else value
        return found


def _is_reference(value: Any) -> bool:
    return isinstance(value, dict) and "model" in value and "pk" in value


def _source_of(reference: dict[str, Any]) -> tuple[str, str]:
    return str(reference["model"]), str(reference.get("database", DEFAULT_DB_ALIAS))


def _key_in(reference: dict[str, Any], model: type[Model]) -> Any:
    """The reference's primary key, or None for a plain dict that only looks like a reference."""
    try:
        pk = model._meta.pk.to_python(reference["pk"])
    except (ValidationError, TypeError, ValueError):
        return None
    return tuple(pk) if isinstance(pk, list) else pk


def _load_one(model: type[Model], pk: Any, alias: str) -> Model | None:
    if sql := _lookup_sql(model, alias):
        key = model._meta.pk.get_db_prep_value(pk, connections[alias])
        return next(RawQuerySet(sql, model, params=(key,), using=alias).iterator(), None)
    return next(iter(model._base_manager.using(alias).filter(pk=pk)), None)


@cache
def _lookup_sql(model: type[Model], alias: str) -> str | None:
    """The query for one instance, which ``get()`` is slow to compose. None if it may vary."""
    meta = model._meta
    has_own_fields = any(not type(f).__module__.startswith("django.db.") for f in meta.fields)
    is_one_table = all(field.model is meta.concrete_model for field in meta.concrete_fields)
    if (
        has_own_fields
        or not (is_one_table and meta.pk.column)
        or type(model._base_manager) is not Manager
    ):
        return None
    quote = connections[alias].ops.quote_name
    columns = ", ".join(quote(str(field.column)) for field in meta.concrete_fields)
    return f"SELECT {columns} FROM {quote(meta.db_table)} WHERE {quote(meta.pk.column)} = %s"
