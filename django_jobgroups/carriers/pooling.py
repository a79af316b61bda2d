"""Whether a pooler lets one client's schema reach another, as django-tenants sets it by session."""

from contextlib import ExitStack
from typing import Any

import psycopg
from django.db.backends.base.base import BaseDatabaseWrapper

# A busy pool may give a client the same session several times by chance.
ROUNDS = 10


def mixes_search_paths(database: BaseDatabaseWrapper) -> bool:
    """It tries two clients, since the pool's mode does not say: some pass the setting along."""
    with ExitStack() as stack:

        def connect() -> psycopg.Connection[Any]:
            options = database.get_connection_params()
            return stack.enter_context(psycopg.connect(**options, autocommit=True))

        first = connect()
        if _ask(first, "SELECT pg_backend_pid()") == first.info.backend_pid:
            return False
        # The added schemas do not exist, so a client that inherits a path sees no tenant's rows.
        paths = {first: "public, jobgroups_first", connect(): "public, jobgroups_second"}
        for _ in range(ROUNDS):
            for client, path in paths.items():
                _ask(client, "SELECT set_config('search_path', %s, false)", path)
            for client, path in [*paths.items(), *reversed(paths.items())]:
                if _ask(client, "SHOW search_path") != path:
                    return True
    return False


def _ask(client: psycopg.Connection[Any], sql: Any, *values: str) -> Any:
    [(answer,)] = client.execute(sql, values or None)
    return answer
