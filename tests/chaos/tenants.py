"""The run's tenants. As in django-tenants, the current one is a note on Django's connection."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connections

from django_jobgroups.carriers import Carrier

TENANTS = ("acme", "globex", None)


def current() -> str | None:
    name: str | None = getattr(connections["default"], "tenant", None)
    return name


def switch_to(name: str | None) -> None:
    vars(connections["default"])["tenant"] = name


@contextmanager
def acting_for(name: str | None) -> Iterator[None]:
    earlier = current()
    switch_to(name)
    try:
        yield
    finally:
        switch_to(earlier)


# Not is_tenant, since the run's keys are shared between groups.
carrier = Carrier("tenant", capture=current, enter=acting_for)
