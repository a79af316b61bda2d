"""A worker ends no transaction but those of workers that are gone."""

import signal
from contextlib import ExitStack

import psycopg
import pytest

from django_jobgroups import enqueue_many
from tests.support.marks import wait_for
from tests.support.servers import TIMEOUT, address_of, pgbouncer, query
from tests.testapp.models import note, notes
from tests.worker.resilience.jobs import AtomicWait, Meet, Watched, wait_until_none_is_left


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_behind_pgbouncer_the_web_keeps_its_transactions(jobworker, how):
    with pgbouncer() as pooled, ExitStack() as stack:
        worker = jobworker("--grace", 0, database=pooled, WORKER_TIMEOUT=TIMEOUT)
        for _ in range(4):
            Meet(label="warm", count=4).enqueue()
        wait_until_none_is_left()
        AtomicWait(label="atomic").enqueue()
        wait_for("atomic")
        # Enough to take over every server connection that the worker has used.
        web = [stack.enter_context(psycopg.connect(address_of(pooled))) for _ in range(10)]
        for client in web:
            client.execute("INSERT INTO testapp_event (label, pid) VALUES ('web', 0)")

        worker.signal_all(how)
        worker.wait()
        jobworker(database=pooled, WORKER_TIMEOUT=TIMEOUT)
        wait_for("atomic", times=2)

        for client in web:
            client.commit()
    assert notes("web") == ["web"] * 10


class ReadsItsPath(Watched):
    def work(self):
        note(f"path {query('SHOW search_path')}")


class WritesOnce(ReadsItsPath):
    class Meta:
        atomic = True


@pytest.mark.parametrize("stops_early", [False, True])
def test_behind_pgbouncer_no_other_client_sees_a_change(jobworker, stops_early):
    state = """
        SELECT name, setting FROM pg_settings UNION SELECT name, '' FROM pg_prepared_statements
        UNION SELECT pg_listening_channels(), ''
    """

    def seen_by_the_web():
        with ExitStack() as stack:
            web = [stack.enter_context(psycopg.connect(address_of(pooled))) for _ in range(12)]
            return {row for client in web for row in client.execute(state)}

    with pgbouncer(options="connect_query='SET search_path = shop, public'") as pooled:
        before = seen_by_the_web()
        enqueue_many([ReadsItsPath(label="plain"), WritesOnce(label="atomic")] * 10)
        worker = jobworker(database=pooled)
        wait_until_none_is_left()
        if not stops_early:  # Otherwise it is still trying whether it hears any.
            worker.wait_for_output("delivers no notifications")
        assert worker.stop() == 0
        # Django sets the time zone, for a request too.
        assert {name for name, _ in seen_by_the_web() ^ before} <= {"TimeZone"}
    assert notes("path") == ["path [('shop, public',)]"] * 20


def test_a_name_that_an_earlier_release_left_in_a_pool_proves_nothing(jobworker):
    [(name,)] = query("SELECT 'jobworker ' || 'jobgroups_worker'::regclass::oid || '/999'")
    with pgbouncer() as pooled, psycopg.connect(address_of(pooled), application_name=name) as web:
        web.execute("SELECT 1")
        assert jobworker("--burst").wait() == 0
        assert web.execute("SELECT 1").fetchone() == (1,)
