"""Repeated statements are prepared where that is safe, and nobody notices."""

import psycopg
import pytest
from django.db import connection, transaction

from django_jobgroups import enqueue_many
from django_jobgroups.models import JobRecord
from django_jobgroups.store import database, prepared
from tests.resilience.servers import address_of, pgbouncer, query
from tests.testapp.jobs import Note
from tests.testapp.models import note, notes

OFTEN = database.USES_BEFORE_PREPARING + 2


@pytest.fixture(autouse=True)
def new_session(transactional_db):
    connection.close()


def enqueue_often():
    return [Note(label=f"'%s; {number}").enqueue() for number in range(OFTEN)]


def prepared_inserts():
    return query("SELECT name FROM pg_prepared_statements WHERE statement ~ 'jobgroups_job'")


def test_a_repeated_enqueue_is_prepared_and_stores_the_same():
    records = enqueue_often()

    assert len(prepared_inserts()) == 1
    for record in records:
        stored = JobRecord.objects.get(pk=record.pk)
        assert (stored.arguments, stored.run_after) == (record.arguments, record.run_after)


def test_an_enqueue_survives_the_loss_of_its_statement():
    enqueue_often()
    query("DISCARD ALL")
    with transaction.atomic():
        Note(label="in a transaction").enqueue()
    enqueue_often()
    assert JobRecord.objects.count() == 2 * OFTEN + 1


def test_an_old_plan_is_replaced(monkeypatch):
    monkeypatch.setattr(prepared, "PLAN_SECONDS", 0)
    enqueue_often()
    [before] = prepared_inserts()
    Note(label="one more").enqueue()
    [after] = prepared_inserts()
    assert after != before


def test_a_workers_statement_survives_a_new_column():
    query("CREATE TEMP TABLE scratch AS SELECT 1 AS one")
    with database.waiting_at_most(1, 10):
        assert database.execute("SELECT * FROM scratch") == [(1,)]
        query("ALTER TABLE scratch ADD two integer DEFAULT 2")
        assert database.execute("SELECT * FROM scratch") == [(1, 2)]


@pytest.mark.parametrize("value", [1, 2**40, 0.5, True, None, "text"])
def test_values_keep_their_types(value):
    with database.waiting_at_most(1, 10):
        assert database.execute("SELECT %(value)s", value=value) == [(value,)]


@pytest.mark.slow
def test_nothing_is_prepared_behind_a_pooler():
    with pgbouncer() as entry, psycopg.connect(address_of(entry), prepare_threshold=None) as pooled:
        session = prepared.session_of(pooled)
        assert session.rewrite(pooled, "SELECT 1", {}, after_uses=0) == "SELECT 1"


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
