"""A private PostgreSQL that needs no set-up, for the example, the tests and the benchmarks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from example_project.localdb.cluster import Cluster
from example_project.localdb.errors import LocalDatabaseError
from example_project.localdb.sharing import project_cluster, share

__all__ = ["Cluster", "LocalDatabaseError", "project_cluster", "share", "temporary_url"]


@contextmanager
def temporary_url(**settings: object) -> Iterator[str]:
    """Give DATABASE_URL if it is set, else the URL of a temporary cluster with these settings."""
    if url := os.environ.get("DATABASE_URL"):
        yield url
    else:
        with Cluster.temporary(**settings) as cluster:
            yield cluster.url
