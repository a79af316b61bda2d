"""Other packages' execute wrappers change nothing in what the library reads or writes."""

import os
from contextlib import nullcontext

import pghistory
import pytest
from django.db import connection, transaction
from django.db.backends.signals import connection_created
from psycopg import IsolationLevel

from django_jobgroups import stats
from django_jobgroups.models import JobRecord
from django_jobgroups.testing import drain
from tests.db.entries import check_echoes, start_echoes, use_every_entry
from tests.support.servers import query
from tests.testapp.jobs import Noop

TENANT = "SELECT set_config('app.tenant', %s, true)"


def prepending(execute, sql, params, many, context):
    """It knows only the ORM's positional parameters, and moves on to the last result."""
    result = execute(f"{TENANT}; {sql}", ("a", *(params or ())), many, context)
    while context["cursor"].nextset():
        pass
    return result


def appending(execute, sql, params, many, context):
    return execute(f"{sql}; SELECT 'done' /* 100%% */", params or (), many, context)


def querying_first(execute, sql, params, many, context):
    if not sql.startswith(("ROLLBACK", "SAVEPOINT", "RELEASE")):
        execute(TENANT, ["a"], False, context)
    return execute(sql, params, many, context)


WRAPPERS = {
    "pghistory": lambda: pghistory.context(user="ann"),
    **{
        function.__name__: lambda function=function: connection.execute_wrapper(function)
        for function in (prepending, appending, querying_first)
    },
}


@pytest.fixture(params=WRAPPERS)
def wrapped(request, transactional_db, monkeypatch):
    """At repeatable read, where a query that comes first fixes the isolation level."""
    options = connection.settings_dict["OPTIONS"]
    monkeypatch.setitem(options, "isolation_level", IsolationLevel.REPEATABLE_READ)
    monkeypatch.setitem(options, "options", r"-c default_transaction_isolation=repeatable\ read")
    connection.close()
    with WRAPPERS[request.param]():
        yield
    connection.close()


@pytest.mark.parametrize("block", [nullcontext, transaction.atomic], ids=["alone", "atomic"])
@pytest.mark.slow
def test_every_entry_works_under_a_wrapper(wrapped, admin_client, block):
    with block():
        use_every_entry("plain")
        group = start_echoes("plain")
        assert sum(queue["runnable"] for queue in stats()["queues"].values()) == 3
        for page in ("worker", "jobrecord", "jobattempt", "pause", f"jobgroup/{group.pk}/change"):
            assert admin_client.get(f"/admin/django_jobgroups/{page}/").status_code == 200
        drain(raise_errors=False)
        check_echoes(group, "plain")


def wrap_for_good(connection, **kwargs):
    if prepending not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, prepending)


if "WRAPPED_WORKER" in os.environ:
    connection_created.connect(wrap_for_good)


def test_a_worker_works_with_a_wrapper_on_all_its_connections(jobworker):
    group = start_echoes("plain")
    worker = jobworker("--burst", env={"WRAPPED_WORKER": "1"})
    assert worker.wait() == 0
    check_echoes(group, "plain")
    assert "trying again" not in worker.output


def test_the_librarys_settings_do_not_outlast_its_statements(db):
    settings = "SELECT name, setting FROM pg_settings"
    query("SET LOCAL enable_sort = off; SET LOCAL lock_timeout = '7s'")
    before = query(settings)
    Noop().enqueue()
    stats()
    drain()
    JobRecord.objects.all().cancel()
    assert query(settings) == before
