"""One PostgreSQL cluster in one private folder, reachable through a Unix socket alone."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from fcntl import LOCK_SH, flock
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Literal, Self
from urllib.parse import quote

from example_project.localdb import account
from example_project.localdb.errors import LocalDatabaseError
from example_project.localdb.programs import find_programs

StopMode = Literal["fast", "immediate"]


class Cluster:
    user = "postgres"
    database = "postgres"
    port = 5432  # only names the socket, so clusters never compete for it

    def __init__(self, directory: Path, **settings: object) -> None:
        self.directory = directory
        self.settings = settings
        self.socket_directory = directory / "server"  # the only place the server can write
        self.data_directory = self.socket_directory / "data"
        self.log_path = self.socket_directory / "postgresql.log"
        self.users_lock_path = directory / "users.lock"

    @classmethod
    @contextmanager
    def temporary(cls, **settings: object) -> Iterator[Self]:
        """A started cluster with these PostgreSQL settings, which is gone afterwards."""
        with cls._disposable(settings) as cluster:
            cluster.create()
            cluster.start()
            yield cluster

    @contextmanager
    def standby(self) -> Iterator[Self]:
        """A started, temporary standby that streams from this cluster."""
        with self._disposable(self.settings) as standby:
            account.create_server_directory(standby.socket_directory)
            standby._run(
                "pg_basebackup",
                f"--dbname={self.url}",
                f"--pgdata={standby.data_directory}",
                "--write-recovery-conf",
                "--checkpoint=fast",
                "--no-sync",
            )
            standby.start()
            yield standby

    @property
    def url(self) -> str:
        host = quote(str(self.socket_directory))
        return f"postgresql://{self.user}@:{self.port}/{self.database}?host={host}"

    @property
    def process_options(self) -> dict[str, Any]:
        """Arguments for `subprocess` that run a program, PgBouncer say, as the server's account.

        That account can write in `socket_directory`.
        """
        return {"cwd": self.socket_directory, **account.process_options()}

    @cached_property
    def programs(self) -> Path:
        return find_programs(self.directory)

    def exists(self) -> bool:
        return self.data_directory.exists()

    def is_running(self) -> bool:
        return self.exists() and self._call("pg_ctl", "status").returncode == 0

    def create(self) -> None:
        account.create_server_directory(self.socket_directory)
        # An interrupted initdb must not pass for a cluster.
        unfinished = self.data_directory.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        self._run(
            "initdb",
            f"--pgdata={unfinished}",
            f"--username={self.user}",
            "--auth-local=trust",  # the folder's permissions keep others out
            "--auth-host=reject",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
        )
        unfinished.rename(self.data_directory)

    def start(self) -> None:
        settings = {
            **self.settings,
            "listen_addresses": "",
            "port": self.port,
            "unix_socket_directories": self.socket_directory,
            "unix_socket_permissions": "0700",
        }
        options = shlex.join(f"--{name}={value}" for name, value in settings.items())
        self._run("pg_ctl", "start", f"--log={self.log_path}", f"--options={options}")

    def stop(self, mode: StopMode = "fast") -> None:
        """Stop the server if it runs. "immediate" is a crash: the next start recovers."""
        if self.is_running():
            self._run("pg_ctl", "stop", f"--mode={mode}")

    def restart(self, mode: StopMode = "fast") -> None:
        self.stop(mode)
        self.start()

    def promote(self) -> None:
        """Turn a standby into a primary, and wait until it accepts writes."""
        self._run("pg_ctl", "promote")

    def destroy(self) -> None:
        self.stop("immediate")
        shutil.rmtree(self.directory)

    def register_user(self) -> IO[str]:
        """Keep the janitor waiting until the returned file is closed or this process ends."""
        lock = self.users_lock_path.open("a")
        flock(lock, LOCK_SH)
        return lock

    def start_janitor(self, chore: Literal["stop", "destroy"]) -> None:
        """Have the chore done once no user is left, however the last one ends."""
        subprocess.run(
            [sys.executable, "-m", "example_project.localdb.janitor", chore, self.directory],
            cwd=Path(__file__).parents[2],
            env={**os.environ, "LOCALDB_BINDIR": str(self.programs)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            check=True,
        )

    @classmethod
    @contextmanager
    def _disposable(cls, settings: dict[str, object]) -> Iterator[Self]:
        # Not TMPDIR, which may be too long for a socket's path or closed to `nobody`.
        cluster = cls(Path(tempfile.mkdtemp(prefix="localdb-", dir="/tmp")), **settings)
        account.claim_directory(cluster.directory)
        with cluster.register_user():
            try:
                cluster.start_janitor("destroy")
                yield cluster
            finally:
                cluster.destroy()

    def _run(self, program: str, *arguments: str) -> None:
        result = self._call(program, *arguments)
        if result.returncode != 0:
            log = self.log_path.read_text(errors="replace") if self.log_path.exists() else ""
            last_lines = "\n".join(log.splitlines()[-10:])
            raise LocalDatabaseError(
                f"{program} failed in {self.directory}:\n{result.stderr}{last_lines}"
            )

    def _call(self, program: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        # The caller's PGHOST, PGOPTIONS and the like are meant for some other server.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        return subprocess.run(
            [self.programs / program, *arguments],
            env={**inherited, "PGDATA": str(self.data_directory), "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            **self.process_options,
        )
