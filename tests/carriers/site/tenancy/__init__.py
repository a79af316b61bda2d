"""Each module has a `carrier` and `acting_for`, and may replace the functions of `base`."""

from importlib import import_module

from django.apps import apps
from django.conf import settings


def __getattr__(name):
    if name in ("carrier", "acting_for", "set_up", "columns_of", "own_rows") or "signs" in name:
        own = import_module(f"tenancy.{settings.TENANCY}")
        return getattr(own if hasattr(own, name) else import_module("tenancy.base"), name)
    raise AttributeError(name)


def customer(name):
    return apps.get_model("customers.Customer")._base_manager.using("default").get(name=name)


def products():
    return apps.get_model("shop.Product").objects
