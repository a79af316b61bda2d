import gc
import os
from contextlib import ExitStack

import environ
import pytest
from django.conf import settings as django_settings
from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from django.db import connection
from django.test import Client, TransactionTestCase
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from example_project import localdb
from tests.admin.pages import Page
from tests.support.internals import settler
from tests.support.manual import Project
from tests.support.processes import Manage
from tests.support.tables import empty_tables

hypothesis_settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
hypothesis_settings.load_profile("seeded")


# These start other processes, or need a browser.
SLOW_FIXTURES = {"manage", "project", "live_server", "open_directory", "server"}
SLOW_FOLDERS = {"example", "localdb", "upgrade"}


def pytest_collection_modifyitems(items):
    for item in items:
        if (
            SLOW_FIXTURES & set(item.fixturenames)
            or item.path.parent.name in SLOW_FOLDERS
            or "chaos" in item.name
        ):
            item.add_marker(pytest.mark.slow)
    gc.freeze()  # Or Python would search all the collected tests again and again.
    gc.set_threshold(20_000)


def pytest_xdist_auto_num_workers(config):
    """Slow tests spend much of their time waiting for other processes."""
    return min(os.cpu_count() or 1, 4) * (1 if config.option.markexpr == "not slow" else 2)


@pytest.fixture(scope="session", autouse=True)
def _quick_teardown():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TransactionTestCase, "_fixture_teardown", lambda self: empty_tables())
        yield


@pytest.fixture(scope="session", autouse=True)
def _callers_settle_fully():
    """Or how far a cancel() has got when it returns would depend on the machine's speed."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(settler, "CALLER_SECONDS", float("inf"))
        yield


@pytest.fixture(scope="session")
def django_db_modify_db_settings(django_db_modify_db_settings_parallel_suffix):
    with localdb.temporary_url(fsync="off") as url:
        django_settings.DATABASES["default"].update(environ.Env.db_url_config(url))
        yield


@pytest.fixture
def manage(transactional_db, tmp_path):
    """Start `manage.py` commands on the test database. They are killed when the test ends."""
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(Manage(tmp_path, *args, **options))


@pytest.fixture
def jobworker(manage, request, tmp_path, monkeypatch):
    """Start a real worker: `jobworker("--threads", "2", POLL_INTERVAL=timedelta(hours=1))`.

    It knows the jobs of tests.testapp and those of the test's own module.
    """
    monkeypatch.setenv("TEST_MARKS", str(tmp_path))

    def start(*args, settings=None, env=None, program=None, **jobgroups):
        settings = {"JOBGROUPS": jobgroups, **(settings or {})}
        env = {"TEST_JOB_MODULES": request.module.__name__, **(env or {})}
        return manage("jobworker", *args, settings=settings, env=env, program=program)

    return start


@pytest.fixture
def connect():
    """Connect a signal receiver for the length of the test."""
    with ExitStack() as stack:

        def connect(signal, receiver, **options):
            signal.connect(receiver, weak=False, **options)
            stack.callback(signal.disconnect, receiver, **options)
            return receiver

        yield connect


@pytest.fixture
def project(transactional_db, tmp_path):
    name = f"{connection.settings_dict['NAME']}_docs"
    with connection.cursor() as cursor:
        cursor.execute(f'CREATE DATABASE "{name}"')
        yield Project(tmp_path, name)
        cursor.execute(f'DROP DATABASE "{name}" WITH (FORCE)')


@pytest.fixture
def server(transactional_db):
    """A server that the test may stop. It stands in for the test database."""
    usual = dict(connection.settings_dict)
    with localdb.Cluster.temporary(fsync="off") as cluster:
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
