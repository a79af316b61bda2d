"""What can stand between a worker and its database, and waiting on workers' heartbeats."""

import secrets
import socket
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from shutil import which
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, build_opener

import psycopg
import pytest
from django.db import connection

from django_jobgroups.models import Worker
from example_project.localdb import account
from tests.support.processes import database_settings
from tests.support.waiting import eventually

TIMEOUT = timedelta(seconds=2)

PGBOUNCER_INI = """
[databases]
{info.dbname} = host={info.host} port={info.port} user={info.user} {password}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = md5
auth_file = users.txt
pool_mode = transaction
server_round_robin = 1
server_login_retry = 0.2
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def query(sql, *parameters):
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters or None)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def pgbouncer():
    """Start PgBouncer before the test's database, and give its entry for DATABASES."""
    program = which("pgbouncer") or which("/usr/sbin/pgbouncer")
    if not program:
        pytest.skip("PgBouncer is not installed.")
    connection.ensure_connection()
    info, port, secret = connection.connection.info, free_port(), secrets.token_hex()
    password = f"password={info.password}" if info.password else ""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        account.claim_directory(folder := Path(name))
        (folder / "users.txt").write_text(f'"{info.user}" "{secret}"')
        (folder / "ini").write_text(PGBOUNCER_INI.format(info=info, port=port, password=password))
        for file in folder.iterdir():
            file.chmod(0o644)
        entry = database_settings(HOST="127.0.0.1", PORT=port, PASSWORD=secret, OPTIONS={})
        with subprocess.Popen([program, "ini"], cwd=folder, **account.process_options()) as process:
            try:
                eventually(lambda: _accepts(entry))
                yield entry
            finally:
                process.kill()


def address_of(entry):
    return "postgresql://{USER}:{PASSWORD}@{HOST}:{PORT}/{NAME}".format(**entry)


def _accepts(entry):
    with suppress(psycopg.OperationalError), closing(psycopg.connect(address_of(entry))):
        return True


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
