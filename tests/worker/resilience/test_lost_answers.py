"""A connection that breaks after a statement was sent leaves it open whether it took effect."""

import re
import select
import socket
import tempfile
import threading
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingUnixStreamServer

import pytest
from django.db import connection, transaction

from django_jobgroups.models import JobGroup, JobRecord
from tests.support.marks import mark, marks
from tests.support.processes import database_settings
from tests.support.servers import query
from tests.support.waiting import eventually
from tests.testapp.models import notes
from tests.worker.resilience.jobs import Payment, Watched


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


@contextmanager
def relayed(handler, **attributes):
    """Give the relay, and an entry for DATABASES that leads through it."""
    connection.ensure_connection()
    info = connection.connection.info
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        ThreadingUnixStreamServer(f"{folder}/.s.PGSQL.5432", handler) as relay,
    ):
        vars(relay).update(attributes, daemon_threads=True)
        relay.family, relay.upstream = (
            (socket.AF_UNIX, f"{info.host}/.s.PGSQL.{info.port}")
            if info.host.startswith("/")
            else (socket.AF_INET, (info.host, info.port))
        )
        threading.Thread(target=relay.serve_forever, args=[0.01]).start()
        try:
            yield relay, database_settings(HOST=folder, PORT=5432, OPTIONS={})
        finally:
            relay.shutdown()


@pytest.fixture
def burst_with_cut(jobworker):
    def run(*cues, delivers=True):
        has_cut = threading.Lock()
        with relayed(Cut, cues=cues, delivers=delivers, has_cut=has_cut) as (_, database):
            assert jobworker("--burst", database=database).wait() == 0
        assert has_cut.locked()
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


class LoseServer(BaseRequestHandler):
    """PgBouncer can answer a query and, in the same breath, report that the server is gone.

    Each connection gets as many answers as the relay's `lifetimes` say.
    """

    READY = re.compile(rb"Z\x00{3}\x05[ITE]\Z")
    PID = re.compile(rb"K\x00{3}\x0c....", re.DOTALL)
    FIELDS = b"SFATAL\0C08P01\0Mserver conn crashed?\0\0"
    LAST_WORDS = b"E" + (4 + len(FIELDS)).to_bytes(4) + FIELDS

    def handle(self):
        relay, answers = self.server, -1  # The first is to logging in.
        lifetime = next(relay.lifetimes, None)
        with socket.socket(relay.family) as upstream, suppress(OSError):
            upstream.connect(relay.upstream)
            peers = {self.request: upstream, upstream: self.request}
            while data := (source := select.select(peers, [], [])[0][0]).recv(65536):
                if answers < 0:  # A pooler invents the process id, so each job connects anew.
                    data = self.PID.sub(lambda _: b"K\0\0\0\x0c\0\0\0\1", data)
                answers += source is upstream and bool(self.READY.search(data))
                if answers == lifetime:
                    self.request.sendall(data[:-6] + self.LAST_WORDS)
                    return
                peers[source].sendall(data)


def test_a_loss_right_after_any_answer_uses_no_attempt(jobworker):
    with relayed(LoseServer, lifetimes=iter(())) as (relay, database):
        worker = jobworker(database=database, LISTEN_DATABASE=None)
        for lifetime in range(8):
            relay.lifetimes = iter([lifetime] * bool(lifetime))
            Transfer(label="transfer").enqueue()
            eventually(lambda: marks("error") or not JobRecord.objects.exists())
        assert (notes(), marks("error")) == (["done transfer"] * 8, [])
        assert "lost its database connection" in worker.output
