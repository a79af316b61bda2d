"""A connection that breaks after a statement was sent leaves it open whether it took effect."""

import select
import socket
import tempfile
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingUnixStreamServer

import psycopg
import pytest
from django import db
from django.db import connection, transaction

from django_jobgroups.models import JobGroup, JobRecord
from tests.resilience.jobs import Payment, Watched
from tests.resilience.marks import mark, marks
from tests.resilience.servers import query
from tests.support.processes import database_settings
from tests.testapp.models import notes


class Transfer(Watched):
    class Meta:
        atomic = True

    def work(self):
        query("SELECT 'transfer'")

    def on_error(self, error):
        mark("error")


class BrokenCallback(Transfer):
    def work(self):
        transaction.on_commit(lambda: 1 / 0)


class Cut(BaseRequestHandler):
    """Relays a connection. Of all connections, the first to send the server's `cues` is cut."""

    def handle(self):
        relay, cues = self.server, list(self.server.cues)
        with socket.socket(relay.family) as upstream, suppress(OSError):
            upstream.connect(relay.upstream)
            peers = {self.request: upstream, upstream: self.request}
            while data := (source := select.select(peers, [], [])[0][0]).recv(65536):
                if cues and source is self.request and cues[0] in data:
                    del cues[0]
                    if not cues and relay.has_cut.acquire(blocking=False):
                        if relay.delivers:
                            upstream.sendall(data)
                            upstream.recv(1)
                        return
                peers[source].sendall(data)


@pytest.fixture
def burst_with_cut(jobworker):
    def run(*cues, delivers=True):
        connection.ensure_connection()
        info = connection.connection.info
        with (
            tempfile.TemporaryDirectory(dir="/tmp") as folder,
            ThreadingUnixStreamServer(f"{folder}/.s.PGSQL.5432", Cut) as relay,
        ):
            relay.cues, relay.delivers, relay.has_cut = cues, delivers, threading.Lock()
            relay.daemon_threads = True
            relay.family, relay.upstream = (
                (socket.AF_UNIX, f"{info.host}/.s.PGSQL.{info.port}")
                if info.host.startswith("/")
                else (socket.AF_INET, (info.host, info.port))
            )
            threading.Thread(target=relay.serve_forever, args=[0.01]).start()
            try:
                database = database_settings(HOST=folder, PORT=5432, OPTIONS={})
                assert jobworker("--burst", database=database).wait() == 0
            finally:
                relay.shutdown()
            assert relay.has_cut.locked()
        assert not JobRecord.objects.exists()

    return run


@pytest.mark.parametrize(
    "cue",
    [b"SET state = 'running'", b"SET interruption = 'started'", b"done AS ("],
    ids=["claim", "start", "finish"],
)
def test_a_job_runs_once_though_an_answer_is_lost(burst_with_cut, cue):
    with JobGroup.objects.open() as group:
        group.enqueue(Payment(label="payment"))
    mark("go")

    burst_with_cut(cue)

    assert notes() == ["done payment"]
    group.refresh_from_db()
    assert (group.state, group.progress().succeeded) == ("completed", 1)


@pytest.mark.parametrize(("delivers", "starts"), [(True, 1), (False, 2)])
def test_an_atomic_job_writes_once_though_its_commit_is_cut(burst_with_cut, delivers, starts):
    Transfer(label="transfer").enqueue()
    BrokenCallback(label="callback").enqueue()

    burst_with_cut(b"'transfer'", b"; COMMIT", delivers=delivers)

    assert sorted(notes()) == ["done callback", "done transfer"]
    assert (len(marks("transfer")), len(marks("callback")), marks("error")) == (starts, 1, [])


class LoseServerAfterBegin(Watched):
    """PgBouncer can answer a BEGIN and, in the same breath, report that the server is gone."""

    def work(self):
        if len(marks(self.label)) == 1:
            with suppress(db.Error):
                query("SELECT pg_terminate_backend(pg_backend_pid())")
            with connection.wrap_database_errors:
                raise psycopg.InternalError("received 2 results from command 'BEGIN'")


def test_a_loss_that_the_driver_calls_its_own_error_uses_no_attempt(jobworker):
    LoseServerAfterBegin(label="lost").enqueue()
    assert jobworker("--burst").wait() == 0
    assert (notes(), len(marks("lost"))) == (["done lost"], 2)
