"""A worker's own connection prepares the statements that it repeats, and nobody notices."""

import pytest
from django.db import connection

from django_jobgroups import enqueue_many
from django_jobgroups.store import database, prepared
from django_jobgroups.store.prepared import Prepared
from django_jobgroups.testing import drain
from tests.resilience.servers import pgbouncer, query
from tests.testapp.jobs import Note
from tests.testapp.models import note, notes

TWICE = Prepared("SELECT %(text)s::text || %(text)s, %(number)s::integer")


@pytest.fixture(autouse=True)
def new_session(transactional_db):
    connection.close()


def statements():
    return [sql for (sql,) in query("SELECT statement FROM pg_prepared_statements")]


def test_a_statement_is_prepared_once_and_holds_no_value():
    with prepared.caching(database.connection()):
        for text, number in [("'; %s", 1), ("$1", None)]:
            assert database.execute(TWICE, text=text, number=number) == [(2 * text, number)]
    [statement] = statements()
    assert statement.endswith("SELECT $1::text || $1, $2::integer")


def test_an_applications_connection_prepares_nothing():
    enqueue_many([Note(label="ran")] * 20)
    assert drain() == 20
    assert statements() == []


def test_an_old_plan_is_replaced(monkeypatch):
    plan = Prepared("SELECT setting_when_planned()")
    query(
        """CREATE FUNCTION setting_when_planned() RETURNS text IMMUTABLE LANGUAGE plpgsql
           AS $$ BEGIN RETURN current_setting('app.size'); END $$"""
    )
    try:
        with prepared.caching(database.connection()):
            sizes = [database.execute(plan, {"app.size": size}) for size in ("empty", "half")]
            monkeypatch.setattr(prepared, "PLAN_SECONDS", 0)
            sizes.append(database.execute(plan, {"app.size": "full"}))
    finally:
        query("DROP FUNCTION setting_when_planned")
    assert sizes == [[("empty",)], [("empty",)], [("full",)]]


@pytest.mark.slow
def test_nothing_is_prepared_behind_a_pooler():
    with pgbouncer() as entry:
        pooled = type(database.connection())({**connection.settings_dict, **entry})
        pooled.connect()
        with prepared.caching(pooled):
            assert prepared.Cache.of(pooled) is None
        pooled.close()


class AtomicNote(Note):
    class Meta:
        atomic = True


class Look(Note):
    def perform(self):
        [(mood,)] = query("SELECT current_setting('app.mood', true)")
        note(f"mood {mood or 'none'}")


def test_what_a_trigger_sets_ends_with_an_atomic_job(jobworker):
    query(
        """CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
               SET app.mood = 'bad'; SET search_path = nowhere; RETURN NEW;
           END $$;
           CREATE TRIGGER meddle BEFORE INSERT ON testapp_event
           FOR EACH ROW WHEN (NEW.label = 'atomic') EXECUTE FUNCTION meddle()"""
    )
    try:
        enqueue_many([AtomicNote(label="atomic"), AtomicNote(label="atomic"), Look(label="")] * 2)
        assert jobworker("--burst", "--threads", 1).wait() == 0
    finally:
        query("DROP FUNCTION meddle CASCADE")
    assert notes() == ["atomic", "atomic", "mood none"] * 2
