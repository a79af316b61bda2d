"""The example's database: DATABASE_URL if it is set, else a private local cluster."""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import environ

from example_project import localdb

REPOSITORY = Path(__file__).resolve().parent.parent


def database_settings() -> dict[str, Any]:
    if url := os.environ.get("DATABASE_URL"):
        return dict(environ.Env.db_url_config(url))
    cluster = localdb.project_cluster(REPOSITORY)
    return {
        "ENGINE": "django.db.backends.postgresql",
        "HOST": str(cluster.socket_directory),
        "PORT": cluster.port,
        "USER": cluster.user,
        "NAME": cluster.database,
    }


def running_database() -> AbstractContextManager[object]:
    """Kept out of the settings, so that tools can import those without starting a server."""
    if os.environ.get("DATABASE_URL"):
        return nullcontext()
    return localdb.share(localdb.project_cluster(REPOSITORY))
