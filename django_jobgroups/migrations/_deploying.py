"""Changing the tables while the last release's processes go on using them."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import psycopg
from django.db import OperationalError, migrations, router, transaction
from django.db.backends.postgresql.schema import DatabaseSchemaEditor

# Everyone else queues behind a lock that is waited for. Autovacuum gives way after one second.
LOCK_TIMEOUT = "1200ms"
LOOK_EVERY_SECONDS = 0.2

HOLDERS = """
    SELECT virtualtransaction, pid FROM pg_locks
    WHERE relation = %s::regclass AND granted AND pid IS DISTINCT FROM pg_backend_pid()
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND mode <> ALL (%s)
"""
COMPATIBLE_MODES = {
    "ACCESS EXCLUSIVE": [],
    "SHARE ROW EXCLUSIVE": ["AccessShareLock", "RowShareLock"],
}

# By its table, since another schema on the search path may have an index of the same name.
FIND_INDEX = """
    SELECT indexrelid::regclass::text, indisvalid FROM pg_index JOIN pg_class ON oid = indexrelid
    WHERE indrelid = to_regclass(%s) AND relname = %s
"""
FIND_COLUMN = "SELECT 1 FROM pg_attribute WHERE attrelid = %s::regclass AND attname = %s"


def is_migrated_here(model: Any, editor: Any) -> bool:
    connection = editor.connection
    return bool(
        model._meta.can_migrate(connection) and router.allow_migrate_model(connection.alias, model)
    )


@contextmanager
def locked(editor: Any, table: str, mode: str = "ACCESS EXCLUSIVE") -> Iterator[None]:
    """A transaction that has the table's lock, and has kept nobody waiting long for it."""
    with transaction.atomic(editor.connection.alias):
        while not (editor.collect_sql or _try_to_lock(editor.connection, table, mode)):
            _wait_for_holders(editor.connection, table, mode)
        yield


def _try_to_lock(connection: Any, table: str, mode: str) -> bool:
    try:
        with transaction.atomic(connection.alias), connection.cursor() as cursor:
            cursor.execute("SELECT set_config('lock_timeout', %s, true)", [LOCK_TIMEOUT])
            cursor.execute(f"LOCK TABLE {table} IN {mode} MODE")
    except OperationalError as error:
        errors = psycopg.errors
        gave_way = errors.LockNotAvailable, errors.DeadlockDetected, errors.QueryCanceled
        if not isinstance(error.__cause__, gave_way):
            raise
        return False
    return True


def _wait_for_holders(connection: Any, table: str, mode: str) -> None:
    """Outside the lock's queue, until the transactions that were in the way have ended."""

    def holders() -> set[tuple[str, int | None]]:
        with connection.cursor() as cursor:
            cursor.execute(HOLDERS, [table, COMPATIBLE_MODES[mode]])
            return set(cursor.fetchall())

    waiting = holders()
    time.sleep(1)  # Those that had queued up get through.
    if waiting := waiting & holders():
        pids = ", ".join(sorted(str(pid) for _, pid in waiting))
        sys.stderr.write(
            f"\nWaiting for the transactions on {table} of the server's processes {pids}. "
            "Enqueueing goes on meanwhile. If these are jobs, stopping their workers ends them.\n"
        )
    while waiting & holders():
        time.sleep(LOOK_EVERY_SECONDS)


class RunPythonAsSQL(migrations.RunPython):
    reduces_to_sql = True  # So that sqlmigrate shows the statements.


class OneTableMigration(migrations.Migration):
    """It changes one existing table, as locking two could deadlock with a worker."""

    model_name: str

    def apply(self, project_state: Any, schema_editor: Any, collect_sql: bool = False) -> Any:
        with self._locked(project_state, schema_editor):
            return super().apply(project_state, schema_editor, collect_sql)

    def unapply(self, project_state: Any, schema_editor: Any, collect_sql: bool = False) -> Any:
        with self._locked(project_state, schema_editor):
            return super().unapply(project_state, schema_editor, collect_sql)

    def _locked(self, state: Any, editor: Any) -> Any:
        model = state.apps.get_model(self.app_label, self.model_name)
        is_here = is_migrated_here(model, editor)
        return locked(editor, model._meta.db_table) if is_here else nullcontext()


class _ConcurrentEditor(DatabaseSchemaEditor):
    """It only composes SQL. The project's own editor may have any templates."""

    sql_create_index = DatabaseSchemaEditor.sql_create_index_concurrently
    sql_create_unique_index = (
        "CREATE UNIQUE INDEX CONCURRENTLY %(name)s ON %(table)s (%(columns)s)%(condition)s"
    )


def indexes_of(model: Any) -> dict[str, Any]:
    return {index.name: index for index in (*model._meta.indexes, *model._meta.constraints)}


def is_built(editor: Any, model: Any, name: str) -> bool:
    return any(is_valid for _, is_valid in _find_index(editor, model, name))


def build_index(editor: Any, model: Any, name: str) -> None:
    """Without blocking any writer. It can be repeated after an interruption."""
    if not is_built(editor, model, name):
        drop_index(editor, model, name)
        sql = indexes_of(model)[name].create_sql(model, _ConcurrentEditor(editor.connection))
        editor.execute(str(sql), None)


def drop_index(editor: Any, model: Any, name: str) -> None:
    for qualified_name, _ in _find_index(editor, model, name):
        editor.execute(f"DROP INDEX CONCURRENTLY {qualified_name}", None)


def _find_index(editor: Any, model: Any, name: str) -> list[tuple[str, bool]]:
    with editor.connection.cursor() as cursor:
        cursor.execute(FIND_INDEX, [model._meta.db_table, name])
        return list(cursor.fetchall())


class Concurrently:
    """Builds or drops an index, whichever the two states call for."""

    model_name: str

    def database_forwards(self, app_label: str, editor: Any, before: Any, after: Any) -> None:
        old, new = (state.apps.get_model(app_label, self.model_name) for state in (before, after))
        if is_migrated_here(new, editor):
            for name in indexes_of(old).keys() - indexes_of(new).keys():
                drop_index(editor, old, name)
            for name in indexes_of(new).keys() - indexes_of(old).keys():
                build_index(editor, new, name)

    database_backwards = database_forwards


class AddIndex(Concurrently, migrations.AddIndex):
    pass


class RemoveIndex(Concurrently, migrations.RemoveIndex):
    pass


class AddConstraint(Concurrently, migrations.AddConstraint):
    pass


class RemoveConstraint(Concurrently, migrations.RemoveConstraint):
    pass


class AddField(migrations.AddField):
    """For a migration that is not atomic. It locks its table briefly, and can be repeated."""

    def database_forwards(self, app_label: str, editor: Any, before: Any, after: Any) -> None:
        model = after.apps.get_model(app_label, self.model_name)
        if is_migrated_here(model, editor) and (
            editor.collect_sql or not self._is_in(model, editor)
        ):
            with locked(editor, model._meta.db_table):
                super().database_forwards(app_label, editor, before, after)

    def database_backwards(self, app_label: str, editor: Any, before: Any, after: Any) -> None:
        model = after.apps.get_model(app_label, self.model_name)
        if is_migrated_here(model, editor) and (editor.collect_sql or self._is_in(model, editor)):
            with locked(editor, model._meta.db_table):
                super().database_backwards(app_label, editor, before, after)

    def _is_in(self, model: Any, editor: Any) -> bool:
        with editor.connection.cursor() as cursor:
            cursor.execute(FIND_COLUMN, [model._meta.db_table, self.name])
            return bool(cursor.fetchall())
