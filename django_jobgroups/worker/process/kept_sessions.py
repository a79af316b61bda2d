"""Whether an async job's sync call has left something in its connections for the next to use."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django_jobgroups.store import database
from django_jobgroups.worker.process.connection_pool import ConnectionPool
from django_jobgroups.worker.process.session_use import Use, use_of
from django_jobgroups.worker.process.sessions import PooledConnections

# What a backend or a receiver sets in these, it sets again on any other connection.
PREPARING = ("connect", "cursor", "chunked_cursor")


class WatchedConnections(PooledConnections):
    def __init__(self, pool: ConnectionPool) -> None:
        self._preparing = 0
        super().__init__(pool)
        for wrapper in self._wrappers:
            wrapper.execute_wrappers.append(self._watch)
            for name in PREPARING:
                setattr(wrapper, name, partial(self._prepare, getattr(wrapper, name)))

    def keep_state(self) -> bool:
        """Whether a later call could tell these connections from new ones."""
        is_open = [wrapper for wrapper in self._wrappers if wrapper.connection is not None]
        self._note_additions()
        return (
            self._has_set_state
            or (bool(is_open) and not self._statements)  # Someone holds a cursor.
            or any(w.vendor != "postgresql" or not w.autocommit for w in is_open)
            or not all(cursor.closed for cursor in self._server_cursors)
        )

    def release(self) -> None:
        super().release()
        self._statements, self._has_set_state = 0, False
        self._server_cursors: list[Any] = []
        self._last_additions = self.added_values()

    def _note_additions(self) -> None:
        pairs = zip(self.added_values(), self._last_additions, strict=True)
        self._has_set_state |= any(value is not last for value, last in pairs)

    def _prepare(self, method: Callable[[], Any]) -> Any:
        if not self._preparing:
            self._note_additions()
        self._preparing += 1
        try:
            return method()
        finally:
            self._preparing -= 1
            self._last_additions = self.added_values()

    def _watch(self, execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
        cursor = rest[-1]["cursor"]
        if not self._preparing:
            self._statements += 1
            self._has_set_state |= not database.is_own(cursor) and use_of(sql) == Use.OTHER
            if getattr(cursor.cursor, "name", ""):
                self._server_cursors.append(cursor.cursor)
        return execute(sql, *rest)
