from contextlib import contextmanager

from django_multitenant.utils import get_current_tenant, set_current_tenant

from django_jobgroups.carriers import django_multitenant as carrier  # noqa: F401
from tenancy import customer


@contextmanager
def acting_for(name):
    earlier = get_current_tenant()
    set_current_tenant(customer(name))
    try:
        yield
    finally:
        set_current_tenant(earlier)


def columns_of(name):
    return {"tenant": name, "customer_id": customer(name).pk}
