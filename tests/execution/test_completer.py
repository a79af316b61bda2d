"""Outcomes are written in batches, and no row holds up another."""

from datetime import timedelta

import pytest
from django.db import OperationalError, connection

from django_jobgroups.db import database
from django_jobgroups.execution.completer import Completer
from django_jobgroups.execution.outcomes import SUCCEEDED, UNSTARTED, Errored, Snoozed
from django_jobgroups.models import JobRecord
from tests.support.queue import FAILED, OOPS, claim_members, counts, filled
from tests.support.servers import query
from tests.support.transactions import Session, wait_until_someone_waits_for_a_lock
from tests.testapp.jobs import Noop

pytestmark = pytest.mark.django_db(transaction=True)

GATE = "(SELECT pg_advisory_xact_lock(7)) IS NOT NULL"
OUTCOMES = [SUCCEEDED, FAILED, Errored(OOPS, timedelta(1)), Snoozed(timedelta(1)), UNSTARTED]


def completer_for(claims, outcomes):
    completer = Completer()
    completer.add(zip(claims, outcomes, strict=True))
    return completer


def test_any_mix_takes_two_statements_and_a_wake_up(django_assert_max_num_queries):
    group = filled(*[Noop()] * 100)
    completer = completer_for(claim_members(group), OUTCOMES * 20)
    with django_assert_max_num_queries(3):
        completer.flush()
    assert counts(group) == (100, 20, 20, 0, 60)
    assert JobRecord.objects.filter(attempts=1).count() == 40


@pytest.mark.parametrize("outcome", OUTCOMES, ids=lambda outcome: outcome.in_words)
def test_a_locked_row_is_written_later(outcome):
    locked, _ = claims = claim_members(filled(Noop(), Noop()))
    completer = completer_for(claims, [outcome] * 2)
    with Session() as app, app.transaction():
        app.run(JobRecord.objects.get(pk=locked.id).save)
        completer.flush()
        assert (completer.written, completer.job_ids()) == (1, {locked.id})
    completer.repeat_passed_over()
    completer.flush()
    assert (completer.written, bool(completer)) == (2, False)


@pytest.fixture
def referred_to():
    query("CREATE TABLE receipts (job_id bigint REFERENCES jobgroups_job INITIALLY DEFERRED)")
    yield lambda claim: query("INSERT INTO receipts VALUES (%s)", claim.id)
    query("DROP TABLE receipts")


@pytest.mark.parametrize("with_a_claim", [False, True])
def test_an_outcome_that_cannot_be_written_fails_that_job_alone(referred_to, with_a_claim):
    claims = claim_members(group := filled(*[Noop()] * 20))
    referred_to(claims[7])
    completer = completer_for(claims, [SUCCEEDED] * 20)
    if with_a_claim:
        assert completer.execute_behind_batch(["SELECT 1"], {}) == [[(1,)]]
    completer.flush()
    assert counts(group) == (20, 19, 1, 0, 0)
    assert "foreign key" in JobRecord.objects.get(pk=claims[7].id).last_error


@pytest.mark.parametrize("trouble", ["read-only", "locked table"])
def test_trouble_with_the_whole_database_fails_no_job(trouble):
    claims = claim_members(group := filled(Noop(), Noop()))
    completer = completer_for(claims, [SUCCEEDED] * 2)
    with Session() as app, app.transaction():
        if trouble == "read-only":
            query("SET default_transaction_read_only = on")
        else:
            app.run(query, "LOCK jobgroups_ledger")
        with pytest.raises(Exception, match=r"read-only|lock timeout") as raised:
            completer.flush()
    assert isinstance(raised.value, OperationalError) == (trouble != "read-only")
    connection.close()
    completer.flush()
    assert counts(group) == (2, 2, 0, 0, 0)


@pytest.mark.parametrize("outcome", [SUCCEEDED, FAILED], ids=lambda outcome: outcome.in_words)
def test_a_row_that_changes_under_the_statement_is_not_taken_for_a_refused_one(outcome):
    [claim] = claim_members(filled(Noop()))
    completer = completer_for([claim], [outcome])
    sql, values = completer._next_statement()
    # It waits here with its snapshot taken, and before it has locked the row.
    late = sql.replace("FROM jobgroups_job WHERE", f"FROM jobgroups_job WHERE {GATE} AND", 1)
    with Session() as app, Session() as worker:
        app.run(query, "SELECT pg_advisory_lock(7)")
        writing = worker.start(lambda: database.execute(late, **values))
        wait_until_someone_waits_for_a_lock()
        JobRecord.objects.filter(pk=claim.id).update(priority=1)
        app.run(query, "SELECT pg_advisory_unlock(7)")
        assert writing.result() == [(0,)]
