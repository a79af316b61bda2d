import threading
from contextlib import contextmanager

from django_jobgroups.carriers import Carrier
from tenancy import base

local = threading.local()


def current():
    return getattr(local, "tenant", None)


@contextmanager
def acting_for(name):
    earlier, local.tenant = current(), name
    try:
        yield
    finally:
        local.tenant = earlier


def own_rows():
    return base.own_rows().filter(tenant=current()) if current() else base.own_rows()


carrier = Carrier("tenant", capture=current, enter=acting_for, is_tenant=True)
