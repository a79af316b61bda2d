import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client

from tests.admin.pages import Page


@pytest.fixture
def log_in(transactional_db):
    """A client, with CSRF checks, for a superuser or for staff with just these permissions."""

    def log_in(*codenames):
        user = User.objects.create(
            username=f"operator{User.objects.count() or ''}",
            is_staff=True,
            is_superuser=not codenames,
        )
        user.user_permissions.set(Permission.objects.get(codename=name) for name in codenames)
        client = Client(enforce_csrf_checks=True)
        client.force_login(user)
        return client

    return log_in


@pytest.fixture
def operator(log_in):
    return log_in()


@pytest.fixture
def visit(operator):
    return lambda url, client=operator: Page(client, client.get(url, follow=True))
