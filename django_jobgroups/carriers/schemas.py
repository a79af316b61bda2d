"""The carrier of django-tenants' tenant. It imports that package only when it is used."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from django.apps import apps
from django.db import connections
from django.db.models import BooleanField, Model
from django.db.models.expressions import RawSQL

from django_jobgroups.carriers.carrier import Carrier, as_namespace
from django_jobgroups.compat.tenants import schema_in_context
from django_jobgroups.exceptions import PermanentError

# Without its schema, a tenant's queries would fall through to the public one.
HAS_SCHEMA = "EXISTS (SELECT FROM pg_namespace WHERE nspname = schema_name)"


class SchemaCarrier(Carrier):
    """It stores the schema's name, and the tenant's primary key since a name can be used again.

    The manual of version 0.2.0 had projects store the name alone, the public schema's too.
    """

    def _as_metadata(self, value: Any) -> dict[str, Any]:
        return dict(value)

    def _value_in(self, metadata: Mapping[str, Any]) -> Any:
        if metadata.get("schema") in (None, _utils().get_public_schema_name()):
            return None
        return {"schema": metadata["schema"], "schema_owner": metadata.get("schema_owner")}

    def _namespace_of(self, value: Any) -> str:
        return as_namespace(value["schema"])


def _capture() -> dict[str, Any] | None:
    tenant = _connection().tenant
    if tenant.schema_name == _utils().get_public_schema_name():
        return None
    if isinstance(tenant, Model):
        pk = tenant.pk
    elif (pk := vars(tenant).get("_jobgroups_pk")) is None:
        # schema_context() sets a stand-in with no key. It lasts for that block, so look once.
        owners = _tenants().filter(schema_name=tenant.schema_name)
        pk = vars(tenant)["_jobgroups_pk"] = owners.values_list("pk", flat=True).first()
    return {"schema": tenant.schema_name, "schema_owner": None if pk is None else str(pk)}


def _load(value: dict[str, Any]) -> Model:
    owner = value["schema_owner"]
    lookup = {"schema_name": value["schema"]} if owner is None else {"pk": owner}
    found: list[Model] = list(_tenants().filter(RawSQL(HAS_SCHEMA, (), BooleanField()), **lookup))
    if not found:
        raise PermanentError(f"The tenant {value['schema']!r} no longer exists.")
    return found[0]


@contextmanager
def _enter(tenant: Model | None) -> Iterator[None]:
    with schema_in_context(connection := _connection()):
        connection.set_schema_to_public() if tenant is None else connection.set_tenant(tenant)
        yield


def is_in_a_tenants_schema() -> bool:
    connection = schema_connection()
    return bool(connection and connection.schema_name != _utils().get_public_schema_name())


def schema_connection() -> Any:
    """The connection on which django-tenants sets the schema. None without that package."""
    return _connection() if apps.is_installed("django_tenants") else None


def _utils() -> Any:
    return import_module("django_tenants.utils")


def _connection() -> Any:
    return connections[_utils().get_tenant_database_alias()]


def _tenants() -> Any:
    return _utils().get_tenant_model()._base_manager.using(_connection().alias)


django_tenants: Carrier = SchemaCarrier(
    "schema", capture=_capture, load=_load, enter=_enter, is_tenant=True
)
