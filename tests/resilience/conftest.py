from contextlib import ExitStack

import pytest
from django.core.management import call_command
from django.db import connection

from example_project.localdb import Cluster
from tests.resilience.servers import pgbouncer

# These tests start many processes, which start sooner without the admin.
LEAN = {"INSTALLED_APPS": ["django_jobgroups", "tests.testapp"], "ROOT_URLCONF": None}


@pytest.fixture
def jobworker(jobworker):
    def start(*args, database=None, settings=None, **options):
        databases = {"DATABASES": {"default": database}} if database else {}
        return jobworker(*args, settings={**LEAN, **databases, **(settings or {})}, **options)

    return start


@pytest.fixture
def server(transactional_db):
    """A server that the test may stop. It stands in for the test database."""
    usual = dict(connection.settings_dict)
    with Cluster.temporary(fsync="off") as cluster:
        connection.close()
        connection.settings_dict.update(
            NAME=cluster.database,
            USER=cluster.user,
            HOST="",
            PORT=cluster.port,
            OPTIONS={"host": str(cluster.socket_directory)},
        )
        try:
            for app in ("django_jobgroups", "testapp"):
                call_command("migrate", app, verbosity=0)
            yield cluster
        finally:
            connection.close()
            connection.settings_dict.update(usual)


@pytest.fixture(params=["direct", "pooled"])
def route(request, transactional_db):
    """The workers' `database`: as it is, then through Django's pool and PgBouncer at once."""
    with ExitStack() as stack:
        if request.param == "direct":
            yield None
        else:
            entry = stack.enter_context(pgbouncer())
            yield {**entry, "OPTIONS": {"pool": {"min_size": 1, "max_size": 2}}}
