"""A password that is renewed in DATABASES while the worker runs, as IAM and Vault need it."""

import os
import threading
import time
from pathlib import Path

from django.conf import settings

from tests.support.processes import database_settings
from tests.support.servers import TIMEOUT, query, wait_for_heartbeats
from tests.support.waiting import eventually
from tests.testapp.jobs import Note
from tests.testapp.models import notes


def keep_renewing(path):
    while True:
        settings.DATABASES["default"]["PASSWORD"] = path.read_text()
        time.sleep(0.05)


if "PASSWORD_FILE" in os.environ:
    file = Path(os.environ["PASSWORD_FILE"])
    threading.Thread(target=keep_renewing, args=[file], daemon=True).start()


def test_it_reaches_every_connection_and_a_wrong_one_is_logged(server, jobworker, tmp_path):
    query("CREATE ROLE app SUPERUSER LOGIN PASSWORD 'first'")
    rules = server.data_directory / "pg_hba.conf"
    rules.write_text(f"local all app scram-sha-256\n{rules.read_text()}")
    query("SELECT pg_reload_conf()")
    file = tmp_path / "password"
    file.write_text("first")
    worker = jobworker(
        settings={"DATABASES": {"default": database_settings(USER="app", PASSWORD="first")}},
        env={"PASSWORD_FILE": str(file)},
        WORKER_TIMEOUT=TIMEOUT,
    )
    Note(label="before").enqueue()
    eventually(notes)

    query("ALTER ROLE app PASSWORD 'second'")
    query("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'")

    def is_refused(who):
        return any(
            who in line and "password authentication failed" in line
            for line in worker.output.splitlines()
        )

    eventually(lambda: all(map(is_refused, ("supervisor", "dispatcher", "Not listening"))))
    file.write_text("second")
    wait_for_heartbeats(worker, lasting=TIMEOUT)
    Note(label="after").enqueue()
    eventually(lambda: notes("after"))
