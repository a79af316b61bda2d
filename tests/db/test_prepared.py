"""Repeated statements are prepared where that is safe, and nobody notices."""

from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.utils import timezone

from django_jobgroups import Limit, enqueue_many
from django_jobgroups.db import database, prepared
from django_jobgroups.db.prepared import Prepared
from django_jobgroups.models import JobGroup, JobRecord
from tests.support.servers import pgbouncer, query
from tests.testapp.jobs import Note
from tests.testapp.models import note, notes

OFTEN = prepared.USES_BEFORE_PREPARING + 2
TWICE = Prepared("SELECT %(text)s::text || %(text)s, %(number)s::integer")


@pytest.fixture(autouse=True)
def new_session(transactional_db):
    connection.close()


def statements():
    return [sql for (sql,) in query("SELECT statement FROM pg_prepared_statements")]


def test_a_statement_is_prepared_once_and_holds_no_value():
    for text, number in [("'; %s", 1), ("$1", None)] * OFTEN:
        assert database.execute(TWICE, text=text, number=number) == [(2 * text, number)]
    [statement] = statements()
    assert statement.endswith("SELECT $1::text || $1, $2::integer")


@pytest.mark.parametrize("limit", [None, Limit("key", concurrency=2, rate="1/s")])
@pytest.mark.parametrize("run_after", [None, timedelta(seconds=0.5), timezone.now()])
def test_each_kind_of_enqueue_stores_the_same_when_it_is_prepared(run_after, limit):
    group, options = JobGroup.objects.create(), {"run_after": run_after, "limit": limit}
    for number in range(OFTEN):
        job = Note(label=f"'%s; {number}")
        records = [
            job.enqueue(**options),
            job.enqueue(**options, unique_key=str(number)),
            job.enqueue(**options, unique_key="the same", replace=True),
            group.enqueue(job, **options, expires_after=timedelta(1)),
        ]
        for record in records:
            stored = JobRecord.objects.get(pk=record.pk)
            for column in ("arguments", "run_after", "limit_rate", "expires_at", "state"):
                assert getattr(stored, column) == getattr(record, column)
    assert len(statements()) == 5


def test_an_enqueue_survives_the_loss_of_its_statement():
    for _ in range(OFTEN):
        Note(label="before").enqueue()
    query("DISCARD ALL")
    with transaction.atomic():
        Note(label="in a transaction").enqueue()
    Note(label="after").enqueue()
    assert JobRecord.objects.count() == OFTEN + 2


def test_a_statement_survives_a_new_column():
    query("CREATE TEMP TABLE scratch AS SELECT 1 AS one")
    select = Prepared("SELECT * FROM scratch")
    assert [database.execute(select) for _ in range(OFTEN)] == [[(1,)]] * OFTEN
    query("ALTER TABLE scratch ADD two integer DEFAULT 2")
    assert database.execute(select) == [(1, 2)]


def test_an_old_plan_is_replaced(monkeypatch):
    query(
        """CREATE FUNCTION pg_temp.when_planned() RETURNS text IMMUTABLE LANGUAGE plpgsql
           AS $$ BEGIN RETURN current_setting('app.size'); END $$"""
    )
    plan = Prepared("SELECT pg_temp.when_planned()")
    monkeypatch.setattr(prepared, "CHECK_SIZES_SECONDS", 0)
    for _ in range(OFTEN):
        database.execute(plan, {"app.size": "empty"})
    assert database.execute(plan, {"app.size": "full"}) == [("empty",)]
    enqueue_many([Note(label="filling")] * 5000)
    database.execute(plan, {"app.size": "full"})
    assert database.execute(plan, {"app.size": "full"}) == [("full",)]


@pytest.mark.slow
def test_nothing_is_prepared_behind_a_pooler():
    with pgbouncer() as entry:
        pooled = type(database.connection())({**connection.settings_dict, **entry})
        pooled.connect()
        cache = prepared.cache_of(pooled)
        calls = {cache.call_of(TWICE, pooled.connection, print) for _ in range(OFTEN)}
        pooled.close()
    assert calls == {TWICE}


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
