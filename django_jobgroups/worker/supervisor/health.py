"""``--health-port``: an HTTP answer for probes."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from django_jobgroups.worker.supervisor.main import CannotStart


@contextmanager
def serve_health(host: str, port: int, is_healthy: Callable[[], bool]) -> Iterator[None]:
    # Not HTTPServer, which waits for a DNS lookup of its own name.
    class Server(ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            self.send_response(HTTPStatus.OK if is_healthy() else HTTPStatus.SERVICE_UNAVAILABLE)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_HEAD = do_GET

        def log_message(self, format: str, *args: object) -> None:
            """Probes would fill the log."""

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
