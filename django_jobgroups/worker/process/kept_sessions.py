"""Whether an async job's sync call may have left something in its connections for the next."""

from collections.abc import Callable
from typing import Any

from django_jobgroups.compat.worker import source_of_statement
from django_jobgroups.definition import instances
from django_jobgroups.store import database
from django_jobgroups.worker.process.sessions import Additions, PooledConnections

OWN_MODULES = database.__name__, instances.__name__


class WatchedConnections(PooledConnections):
    """Any SQL that the project has written itself counts as having set something."""

    def keep_state(self) -> bool:
        """Whether a later call could tell these connections from new ones."""
        is_open = [wrapper for wrapper in self.wrappers() if wrapper.connection is not None]
        return (
            self._has_run_raw_sql
            or (bool(is_open) and not self._has_run_any)  # Someone holds a cursor.
            or any(w.vendor != "postgresql" or not w.autocommit for w in is_open)
            or not all(cursor.closed for cursor in self._server_cursors)
        )

    def release(self) -> Additions:
        self._has_run_any = self._has_run_raw_sql = False
        self._server_cursors: list[Any] = []
        return super().release()

    def _execute(self, execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
        source = source_of_statement(OWN_MODULES)
        self._has_run_any |= source != "connect"
        self._has_run_raw_sql |= source is None
        if getattr(cursor := rest[-1]["cursor"].cursor, "name", ""):
            self._server_cursors.append(cursor)
        return super()._execute(execute, sql, *rest)
