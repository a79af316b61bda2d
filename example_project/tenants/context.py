"""The organization that the running view or job works for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from example_project.tenants.models import Organization

_organization: ContextVar[Organization] = ContextVar("organization")


def current_organization() -> Organization:
    try:
        return _organization.get()
    except LookupError:
        raise LookupError("No tenant is active: use `with tenant(organization)`.") from None


@contextmanager
def tenant(organization: Organization) -> Iterator[None]:
    token = _organization.set(organization)
    try:
        yield
    finally:
        _organization.reset(token)
