"""However a job comes by a connection or a thread, it finds nothing of an earlier job's there."""

import asyncio
import gc
import sys
from datetime import timedelta

import psutil
import pytest
from asgiref.sync import sync_to_async
from django.db import connection, connections
from playwright.sync_api import sync_playwright

from django_jobgroups import Job, enqueue_many
from django_jobgroups.models import JobRecord
from tests.support.processes import database_settings
from tests.support.servers import pgbouncer, query
from tests.support.waiting import eventually
from tests.testapp.models import Account, note, notes
from tests.worker.resilience.jobs import Watched, wait_until_none_is_left

TENANT = "SELECT coalesce(current_setting('app.tenant', true), '')"


def tenant_on(wrapper):
    """What an earlier job has left. It leaves the same for the next."""
    with wrapper.cursor() as cursor:
        cursor.execute(TENANT)
        [(found,)] = cursor.fetchall()
        cursor.execute("SET app.tenant = 'acme'")
    return found


class Reads(Job):
    """Only the view behind its one plain SELECT changes the session."""

    def perform(self):
        assert query("SELECT found FROM entering") == [("",)]

    def retry_delay(self, attempt):
        return timedelta(1)


def test_a_session_that_has_only_read_is_reset_too(jobworker):
    query(f"CREATE VIEW entering AS {TENANT} AS found, set_config('app.tenant', 'acme', false)")
    try:
        enqueue_many([Reads()] * 3)
        assert jobworker("--burst", "--threads", 1).wait() == 0
    finally:
        query("DROP VIEW entering")
    assert not JobRecord.objects.exists()


class LeavesACursor(Watched):
    def work(self):
        gc.disable()
        rows = Account.objects.iterator()
        for _ in rows:
            raise ValueError  # Its traceback keeps the cursor until Python collects garbage.


class LeavesACursorAsync(LeavesACursor):
    async def perform(self):
        await sync_to_async(self.work)()


class CollectsGarbage(Watched):
    class Meta:
        atomic = True

    def work(self):
        query("SELECT 1")
        gc.collect()


@pytest.mark.parametrize("kind", [LeavesACursor, LeavesACursorAsync])
def test_a_cursor_that_is_closed_late_breaks_no_other_jobs_transaction(jobworker, kind):
    Account.objects.create()
    kind(label="cursor").enqueue()
    jobworker("--threads", 1)
    wait_until_none_is_left()
    CollectsGarbage(label="next").enqueue()
    wait_until_none_is_left()
    assert notes() == ["failed cursor: ValueError", "done next"]


class Enters(Watched):
    def work(self):
        note(f"found {tenant_on(connection)!r}")


def test_behind_a_pooler_in_session_mode(jobworker):
    enqueue_many([Enters(label="enters")] * 10)
    with pgbouncer(mode="session") as pooled:
        assert jobworker("--burst", "--threads", 1, database=pooled).wait() == 0
    assert notes("found") == ["found ''"] * 10


class Reports(Watched):
    def work(self):
        raw = connection.connection or connection.cursor().connection
        [(region, pid)] = query("SELECT current_setting('app.region'), pg_backend_pid()")
        note(f"seen {region} {raw.prepared_max} {raw.read_only} {hasattr(raw, 'is_set_up')} {pid}")
        assert not list(raw.notifies(timeout=0))
        raw.pgconn.exec_(b"LISTEN news; NOTIFY news")
        raw.read_only = raw.is_set_up = True


BACKEND = """
from django.db.backends.postgresql import base
class DatabaseWrapper(base.DatabaseWrapper):
    def get_new_connection(self, parameters):
        connection = super().get_new_connection(parameters)
        connection.prepared_max = 7
        connection.execute("SET app.region = 'earth'")
        connection.commit()
        return connection
"""


def test_what_a_backend_sets_holds_for_every_job(jobworker, tmp_path):
    (tmp_path / "regions").mkdir()
    (tmp_path / "regions" / "base.py").write_text(BACKEND)
    enqueue_many([Reports(label="reports")] * 3)
    database, env = database_settings(ENGINE="regions"), {"PYTHONPATH": str(tmp_path)}
    assert jobworker("--burst", "--threads", 1, database=database, env=env).wait() == 0
    first, *others = notes("seen")
    assert first.startswith("seen earth 7 None False")
    assert others == [first] * 2


class InOwnDatabase(Job):
    alias: str

    def perform(self):
        usual = connections.settings["default"]
        connections.settings.setdefault(self.alias, {**usual})
        note(f"found {tenant_on(connections[self.alias])!r}")
        if self.alias.endswith("0"):
            connections[self.alias].set_autocommit(False)
            Account.objects.using(self.alias).create(name="never committed")


class InOwnDatabaseAsync(InOwnDatabase):
    async def perform(self):
        await sync_to_async(super().perform)()


@pytest.mark.parametrize("kind", [InOwnDatabase, InOwnDatabaseAsync])
def test_an_alias_that_a_job_adds_is_closed_after_it(jobworker, kind):
    enqueue_many(kind(alias=f"tenant {number // 2}") for number in range(60))
    jobworker("--threads", 1)
    eventually(lambda: len(notes("found")) >= 60)
    assert set(notes("found")) == {"found ''"}
    open_ones = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
    eventually(lambda: query(open_ones)[0][0] <= 6)
    assert not Account.objects.exists()


def spoil(how):
    note("connected")
    if how == "browser":
        sync_playwright().start()
    else:
        sys.setprofile(lambda *event: None)
    raise OSError


class Spoils(Job):
    how: str

    class Meta:
        max_attempts = 1

    def perform(self):
        spoil(self.how)


class SpoilsAtomically(Spoils):
    class Meta:
        atomic = True


class SpoilsItsCall(Spoils):
    async def perform(self):
        await sync_to_async(spoil)(self.how)


class SpoilsAnotherThread(Spoils):
    async def perform(self):
        await asyncio.to_thread(spoil, self.how)


def look():
    note(f"sound {sys.getprofile()}")


class Looks(Job):
    def perform(self):
        look()


class LooksAsync(Job):
    async def perform(self):
        await sync_to_async(look)()
        await asyncio.to_thread(look)


@pytest.mark.parametrize("how", ["browser", "profiler"])
@pytest.mark.parametrize("kind", [Spoils, SpoilsAtomically, SpoilsItsCall, SpoilsAnotherThread])
def test_a_spoiled_thread_serves_no_other_job(jobworker, kind, how):
    kind(how=how).enqueue()
    worker = jobworker("--threads", 1)
    wait_until_none_is_left()
    enqueue_many([Looks(), LooksAsync()])
    eventually(lambda: notes("sound") == ["sound None"] * 3)
    assert JobRecord.objects.get(state="failed").name.endswith(kind.__name__)
    if kind is Spoils:
        [process] = worker.children()
        eventually(lambda: all(c.status() == psutil.STATUS_ZOMBIE for c in process.children()))
