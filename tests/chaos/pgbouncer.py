"""PgBouncer, for the chaos run and the resilience tests."""

import secrets
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import which
from typing import IO, NamedTuple

import psycopg

from example_project.localdb import account

PROGRAM = which("pgbouncer") or which("/usr/sbin/pgbouncer")
START_SECONDS = 40

INI = """
[databases]
{info.dbname} = host={info.host} port={info.port} user={info.user} {password} {options}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = md5
auth_file = users.txt
pool_mode = {mode}
server_round_robin = 1
server_login_retry = 0.2
"""


class Pooler(NamedTuple):
    port: int
    password: str
    url: str


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def before(
    info: psycopg.ConnectionInfo,
    log: IO[str] | None = None,
    mode: str = "transaction",
    options: str = "",
) -> Iterator[Pooler]:
    """Start it before the database of this connection, for the same user."""
    if not PROGRAM:
        raise FileNotFoundError("PgBouncer is not installed.")
    port, secret = free_port(), secrets.token_hex()
    url = f"postgresql://{info.user}:{secret}@127.0.0.1:{port}/{info.dbname}"
    password = f"password={info.password}" if info.password else ""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        account.claim_directory(folder := Path(name))
        (folder / "users.txt").write_text(f'"{info.user}" "{secret}"')
        (folder / "ini").write_text(
            INI.format(info=info, port=port, password=password, mode=mode, options=options)
        )
        for file in folder.iterdir():
            file.chmod(0o644)
        as_user = account.process_options()
        with subprocess.Popen([PROGRAM, "ini"], cwd=folder, stderr=log, **as_user) as process:
            try:
                _wait_until_it_accepts(url)
                yield Pooler(port, secret, url)
            finally:
                process.kill()


def _wait_until_it_accepts(url: str) -> None:
    deadline = time.monotonic() + START_SECONDS
    while True:
        try:
            return psycopg.connect(url).close()
        except psycopg.OperationalError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.01)
