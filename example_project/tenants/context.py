"""The organization that the running view or job works for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from example_project.tenants.models import Organization

_organization: ContextVar[Organization | None] = ContextVar("organization", default=None)


def current_organization() -> Organization:
    if organization := _organization.get():
        return organization
    raise LookupError("No tenant is active: use `with tenant(organization)`.")


def current_organization_id() -> int | None:
    organization = _organization.get()
    return organization.pk if organization else None


@contextmanager
def tenant(organization: Organization | None) -> Iterator[None]:
    token = _organization.set(organization)
    try:
        yield
    finally:
        _organization.reset(token)
