import pytest

from example_project.database import running_database
from example_project.tenants.models import Organization


@pytest.fixture(scope="session")
def django_db_modify_db_settings(django_db_modify_db_settings):
    """pytest-django asks for this just before it creates the test database."""
    with running_database():
        yield


@pytest.fixture
def acme(db):
    return Organization.objects.create(name="Acme")


@pytest.fixture
def globex(db):
    return Organization.objects.create(name="Globex")
