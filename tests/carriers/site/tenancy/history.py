"""django-pghistory, with the tenant as the user to whom it attributes each write."""

from contextlib import contextmanager
from contextvars import ContextVar

import pghistory
from django.apps import apps

from django_jobgroups.carriers import Carrier
from tenancy import base, products

user = ContextVar("user", default=None)


@contextmanager
def acting_for(name):
    earlier, token = user.get(), user.set(name)
    try:
        with pghistory.context(user=name):
            yield
    finally:
        user.reset(token)
        pghistory.context(user=earlier)  # A nested context only changes the outer one's metadata.


def own_rows():
    return base.own_rows().filter(tenant=user.get())


def signs():
    product = products().create(name="audited")
    events = apps.get_model("shop.ProductEvent").objects.filter(pgh_obj=product.pk)
    return [events.values_list("pgh_context__metadata__user", flat=True).get()]


carrier = Carrier("user", capture=user.get, enter=acting_for, is_tenant=True)
