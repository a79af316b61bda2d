"""What can stand between a worker and its database, and waiting on workers' heartbeats."""

from contextlib import contextmanager
from datetime import timedelta
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, build_opener

import pytest
from django.db import connection

from django_jobgroups.models import Worker
from tests.chaos import pgbouncer as pooling
from tests.chaos.pgbouncer import free_port as free_port
from tests.support.processes import database_settings
from tests.support.waiting import eventually

TIMEOUT = timedelta(seconds=2)


def query(sql, *parameters):
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters or None)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def pgbouncer(**options):
    """Start PgBouncer before the test's database, and give its entry for DATABASES."""
    if not pooling.PROGRAM:
        pytest.skip("PgBouncer is not installed.")
    connection.ensure_connection()
    with pooling.before(connection.connection.info, **options) as (port, password, _):
        yield database_settings(HOST="127.0.0.1", PORT=port, PASSWORD=password, OPTIONS={})


def address_of(entry):
    return "postgresql://{USER}:{PASSWORD}@{HOST}:{PORT}/{NAME}".format(**entry)


def health(port, host="127.0.0.1"):
    """The probe's status; None if nothing listens."""
    try:
        with build_opener(ProxyHandler({})).open(f"http://{host}:{port}/", timeout=30) as response:
            return response.status
    except HTTPError as error:
        with error:
            return error.status
    except URLError:
        return None


def wait_for_heartbeats(*workers, lasting):
    """Wait until each of these workers has gone on beating for that long."""
    beating = Worker.objects.filter(pid__in=[worker.process.pid for worker in workers])
    eventually(lambda: beating.values("pid").distinct().count() == len(workers))
    [(moment,)] = query("SELECT now() + %s", lasting)
    late = beating.filter(heartbeat_at__gt=moment).values("pid").distinct()
    eventually(lambda: late.count() == len(workers))
