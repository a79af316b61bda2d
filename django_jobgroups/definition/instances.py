"""Model instances among a job's arguments: stored as references, and loaded as it starts."""

from functools import cache
from typing import Any

from django.apps import apps
from django.core.exceptions import ObjectDoesNotExist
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


def load(declared: type[Model], reference: Any) -> Model:
    if not isinstance(reference, dict) or not {"model", "pk"} <= reference.keys():
        raise TypeError(f"Expected a saved {declared.__name__}")
    model = apps.get_model(reference["model"])
    if not issubclass(model, declared):
        raise TypeError(f"Expected a {declared.__name__}, got a {model.__name__}")
    alias = reference.get("database", DEFAULT_DB_ALIAS)
    pk = model._meta.pk.to_python(reference["pk"])
    try:
        if sql := _lookup_sql(model, alias):
            key = model._meta.pk.get_db_prep_value(pk, connections[alias])
            for instance in RawQuerySet(sql, model, params=(key,), using=alias).iterator():
                return instance
        return model._base_manager.using(alias).get(pk=pk)
    except ObjectDoesNotExist as error:
        raise ValueError(f"{model._meta.label} {reference['pk']!r} no longer exists") from error


@cache
def _lookup_sql(model: type[Model], alias: str) -> str | None:
    """``get()`` spends most of its time on composing this. None if the project may vary it."""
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
