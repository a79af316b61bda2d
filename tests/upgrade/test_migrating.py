"""The migrations leave one schema, on any backend and beside any other schema."""

from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connection

from django_jobgroups.models import JobRecord
from tests.support.processes import database_settings
from tests.support.servers import query
from tests.support.transactions import Session, wait_until_someone_waits_for_a_lock
from tests.upgrade.releases import FIRST, SECOND, each_release, migrate

pytestmark = pytest.mark.slow

SCHEMA = """
    SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable, column_default,
                     collation_name, is_identity)
    FROM information_schema.columns WHERE table_schema = 'public' AND table_name ~ '^jobgroups_'
    UNION SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' AND tablename ~ '^jobgroups_'
    UNION SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint
          WHERE conrelid::regclass::text ~ '^jobgroups_'
    UNION SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgname ~ '^jobgroups_'
"""

LOCKED_BY_A_WAITER = """
    SELECT DISTINCT relname FROM pg_locks JOIN pg_class ON oid = relation
    WHERE relname = ANY(%s) AND mode = 'AccessExclusiveLock' AND granted
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


def schema():
    return set(query(SCHEMA))


@each_release
def test_a_released_migration_leaves_the_schema_that_it_always_has(release, manage, tmp_path):
    migrate("zero")
    migrate(release.migration)
    todays = schema()
    migrate("zero")
    assert manage("migrate", "django_jobgroups", env=release.environment(tmp_path)).wait() == 0
    assert schema() == todays


@pytest.mark.parametrize("table", ["jobgroups_group", "jobgroups_job", "jobgroups_stage"])
def test_migrate_locks_no_table_while_it_waits_for_another(table):
    migrate(FIRST.migration)
    tables = connection.introspection.table_names()
    with Session() as deploy, Session() as worker:
        with worker.transaction():
            worker.run(query, f"SELECT FROM {table}")
            migration = deploy.start(migrate)
            wait_until_someone_waits_for_a_lock()
            locked = query(LOCKED_BY_A_WAITER, tables)
        migration.result(40)
    assert locked == []


def test_sqlmigrate_shows_the_triggers_that_stop_older_workers(transactional_db):
    shown = call_command("sqlmigrate", "django_jobgroups", "0012", stdout=StringIO())
    migrate("0012")
    whole = schema()
    migrate("0011")
    assert schema() != whole
    query(shown)
    assert schema() == whole
    migrate()


@pytest.mark.parametrize(
    "engine",
    ["django_zero_downtime_migrations.backends.postgres", "django_multitenant.backends.postgresql"],
)
def test_on_a_backend_with_its_own_schema_editor(manage, engine):
    usual = schema()
    migrate("zero")
    settings = {"DATABASES": {"default": database_settings(ENGINE=engine)}}
    assert manage("migrate", settings=settings).wait() == 0
    assert schema() == usual


@pytest.fixture
def other_schema():
    """Settings with a later schema on the search path, whose indexes have the same names."""
    names = query("SELECT indexname FROM pg_indexes WHERE tablename ~ '^jobgroups_'")
    query("CREATE SCHEMA other; CREATE TABLE other.lookalike (id integer)")
    for (name,) in names:
        query(f"CREATE INDEX {name} ON other.lookalike (id)")
    options = {**database_settings()["OPTIONS"], "options": "-c search_path=public,other"}
    yield {"DATABASES": {"default": database_settings(OPTIONS=options)}}
    assert len(query("SELECT 1 FROM pg_indexes WHERE schemaname = 'other'")) == len(names)
    query("DROP SCHEMA other CASCADE")


def test_beside_a_schema_with_indexes_of_the_same_names(manage, other_schema):
    migrate(SECOND.migration)
    usual = schema()
    migrate(FIRST.migration)
    command = "migrate", "django_jobgroups", SECOND.migration
    assert manage(*command, settings=other_schema).wait() == 0
    assert schema() == usual


def test_the_indexes_that_a_release_has_left_out_there_are_built(manage, other_schema, tmp_path):
    usual = schema()
    migrate(FIRST.migration)
    old = manage("migrate", settings=other_schema, env=SECOND.environment(tmp_path))
    assert old.wait() == 0
    query("""
        INSERT INTO jobgroups_job
            (name, queue, priority, arguments, metadata, run_after, state, unique_key)
        SELECT 'job', 'default', 0, '{}', '', now(), 'ready', 'twice' FROM generate_series(1, 2)
    """)

    assert manage("migrate", settings=other_schema).wait() == 0

    assert schema() == usual
    assert [job.unique_key for job in JobRecord.objects.order_by("pk")] == ["twice", None]
