"""``--health-port``: HTTP answers for probes, and for Prometheus."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.util import find_spec
from socketserver import ThreadingTCPServer
from urllib.parse import urlsplit

from django import db

from django_jobgroups.db import database
from django_jobgroups.db.local_settings import NO_JIT, bounded
from django_jobgroups.utils.logs import logger
from django_jobgroups.worker.connections.own import supervisor_connection
from django_jobgroups.worker.supervisor.main import CannotStart


@contextmanager
def serve_health(host: str, port: int, is_healthy: Callable[[], bool]) -> Iterator[None]:
    one_scrape = threading.Lock()

    # Not HTTPServer, which waits for a DNS lookup of its own name.
    class Server(ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            if urlsplit(self.path).path == "/metrics":
                with one_scrape:  # So that they share one connection.
                    status, body = _metrics()
            else:
                status = HTTPStatus.OK if is_healthy() else HTTPStatus.SERVICE_UNAVAILABLE
                body = b""
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, format: str, *args: object) -> None:
            """Log nothing, since probes would fill the log."""

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise CannotStart(f"--health-port: cannot listen on {host}:{port}: {error}") from error
    with server:
        threading.Thread(target=server.serve_forever, name="health", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _metrics() -> tuple[HTTPStatus, bytes]:
    if not find_spec("prometheus_client"):
        return HTTPStatus.NOT_FOUND, b"Install django-jobgroups[prometheus] for metrics.\n"
    from prometheus_client import CollectorRegistry, generate_latest

    from django_jobgroups.prometheus import Collector

    registry = CollectorRegistry()
    registry.register(Collector())
    try:
        with supervisor_connection(), database.own_transaction(bounded(NO_JIT)):
            return HTTPStatus.OK, generate_latest(registry)
    except db.Error as error:
        logger.warning("Could not read the metrics: %s", error)
        return HTTPStatus.SERVICE_UNAVAILABLE, b"The database cannot be read.\n"
