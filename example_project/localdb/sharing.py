"""A cluster that keeps its data, and runs for as long as any process uses it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from fcntl import LOCK_EX, LOCK_NB, flock
from hashlib import sha256
from pathlib import Path
from typing import IO

from example_project.localdb import account
from example_project.localdb.cluster import Cluster


def project_cluster(project: Path) -> Cluster:
    """Where this user's cluster for this project lives. Nothing is created or started."""
    # Not inside the project, whose path may be too long for a socket or closed to `nobody`.
    parent = Path(os.environ.get("LOCALDB_PARENT") or "/var/tmp").absolute()
    digest = sha256(bytes(project.resolve())).hexdigest()[:12]
    return Cluster(parent / f"localdb-{os.geteuid()}-{digest}")


@contextmanager
def share(cluster: Cluster) -> Iterator[Cluster]:
    """Use the cluster: the first to come creates and starts it, the last to leave stops it."""
    account.claim_directory(cluster.directory)
    with cluster.register_user() as users_lock:
        try:
            _ensure_running(cluster)
            yield cluster
        finally:
            if _is_last_user(users_lock):
                cluster.stop()


def _ensure_running(cluster: Cluster) -> None:
    with (cluster.directory / "start.lock").open("a") as start_lock:
        flock(start_lock, LOCK_EX)
        if cluster.is_running():
            return
        cluster.start_janitor("stop")
        if not cluster.exists():
            cluster.create()
        cluster.start()


def _is_last_user(users_lock: IO[str]) -> bool:
    try:
        flock(users_lock, LOCK_EX | LOCK_NB)
    except BlockingIOError:
        return False
    return True
