"""A session is spared its reset only if nothing but plain reads have reached it."""

import pytest
from django.db import connection, transaction
from django.db.models import Count
from django.db.models.functions import Lower

from django_jobgroups.worker.process.session_use import SessionUse, Use
from tests.resilience.servers import query
from tests.testapp.models import Account, note


@pytest.fixture
def use(transactional_db):
    connection.ensure_connection()
    use = SessionUse(connection.connection)
    use.since_reset = Use.READ
    yield use
    connection.close()


def test_the_orms_reads_leave_it_as_it_was(use):
    connection.set_autocommit(True)
    Account.objects.filter(name__in=["set_config(", "b"]).exists()
    list(Account.objects.annotate(count=Count("pk")).filter(name__iexact="a"))
    assert use.since_reset == Use.READ


def test_the_orms_writes_leave_only_what_a_trigger_may(use):
    note("set_config(")
    Account.objects.create(name="a")
    Account.objects.filter(name__in=["a"]).update(name=Lower("name"))
    assert use.since_reset == Use.WRITE


def prepend(execute, sql, *rest):
    return execute(f"SET app.actor = 'x'; {sql}", *rest)


def read_through_a_wrapper():
    with connection.execute_wrapper(prepend), connection.cursor() as cursor:
        cursor.execute("SELECT 1")


@pytest.mark.parametrize(
    "action",
    [
        lambda: query("SELECT set_config('app.tenant', 'a', false)"),
        lambda: query('SELECT "pg_advisory_lock" /* */ (1)'),
        lambda: query("SELECT 1; SET app.tenant = 'a'"),
        lambda: query("SELECT 1 AS one INTO TEMP scratch"),
        lambda: connection.connection.execute("SET app.tenant = 'a'"),
        lambda: connection.cursor().callproc("pg_advisory_lock", [1]),
        lambda: list(Account.objects.iterator()),
        lambda: query("WITH s AS (SELECT SET_CONFIG('app.tenant', 'a', false)) SELECT * FROM s"),
        transaction.atomic(Account.objects.count),
        read_through_a_wrapper,
    ],
)
def test_anything_else_may_have_changed_it(use, action):
    action()
    assert use.since_reset == Use.OTHER
