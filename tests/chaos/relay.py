"""A way to the database whose latency can be changed."""

import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import Self


class Relay:
    def __init__(self, folder: Path, target: Path) -> None:
        self.folder = folder
        self.delay = 0.0  # Seconds, in each direction.
        self._target = target

    @classmethod
    @contextmanager
    def before(cls, target: Path) -> Iterator[Self]:
        """Listen on a Unix socket of the same name, in a private folder."""
        # Not TMPDIR, which may be too long for a socket's path.
        with (
            tempfile.TemporaryDirectory(dir="/tmp") as folder,
            socket.socket(socket.AF_UNIX) as listener,
        ):
            relay = cls(Path(folder), target)
            listener.bind(str(relay.folder / target.name))
            listener.listen()
            Thread(target=relay._accept, args=[listener], daemon=True).start()
            yield relay

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, socket.socket(socket.AF_UNIX) as server, suppress(OSError):
            server.connect(str(self._target))
            answers = Thread(target=self._pass_on, args=[server, client], daemon=True)
            answers.start()
            self._pass_on(client, server)
            answers.join()

    def _pass_on(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 20):
                if delay := self.delay:
                    time.sleep(delay)
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
