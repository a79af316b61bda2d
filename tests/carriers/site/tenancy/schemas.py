from pathlib import Path

from django.core.cache import cache
from django.core.files.storage import default_storage
from django.db import connection
from django_tenants.utils import schema_context

from django_jobgroups.carriers import django_tenants as carrier  # noqa: F401

acting_for = schema_context


def set_up(names):
    from customers.models import Customer

    for name in names:
        Customer.objects.create(name=name, schema_name=name)


def signs():
    return [cache.make_key("").partition(":")[0], Path(default_storage.location).name]


def signs_on_loop():
    return [*signs(), connection.tenant.name]
