"""A worker ends no transaction but those of workers that are gone."""

import signal
from contextlib import ExitStack

import psycopg
import pytest

from tests.resilience.jobs import AtomicWait, Meet, wait_until_none_is_left
from tests.resilience.marks import wait_for
from tests.resilience.servers import TIMEOUT, address_of, pgbouncer, query
from tests.testapp.models import notes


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


def test_a_name_that_an_earlier_release_left_in_a_pool_proves_nothing(jobworker):
    [(name,)] = query("SELECT 'jobworker ' || 'jobgroups_worker'::regclass::oid || '/999'")
    with pgbouncer() as pooled, psycopg.connect(address_of(pooled), application_name=name) as web:
        web.execute("SELECT 1")
        assert jobworker("--burst").wait() == 0
        assert web.execute("SELECT 1").fetchone() == (1,)
