"""An atomic job's commit and whoever would take it away or cancel it: only one of them wins."""

import os
from contextlib import suppress
from datetime import timedelta

import pytest
from django.db import OperationalError, transaction

from django_jobgroups import Job, enqueue_many, hooks
from django_jobgroups.models import JobRecord, Receipt
from django_jobgroups.testing import drain
from tests.support.internals import Committed, complete, receipts, sessions
from tests.support.marks import mark, marks, wait_for
from tests.support.processes import database_settings
from tests.support.queue import claim_members, counts, filled
from tests.support.servers import query
from tests.support.transactions import Session
from tests.testapp.models import Account, note, notes
from tests.worker.resilience.jobs import Watched, wait_until_none_is_left

pytestmark = pytest.mark.django_db(transaction=True)

AWKWARD = "it's \\ 100%s é"


class Once(Job):
    class Meta:
        atomic = keep_result = True

    def perform(self) -> str:
        note("written")
        return AWKWARD


class DiesAfterItsCommit(Once):
    def on_after(self):
        os._exit(1)


def commit(claim):
    with transaction.atomic():
        return receipts.write(claim, None, sessions.current_role_and_path(), commit=False)


def test_a_job_whose_process_dies_after_the_commit_has_succeeded(jobworker):
    group = filled(DiesAfterItsCommit())
    assert jobworker("--burst").wait() == 0
    assert (notes("written"), counts(group)[:2]) == (["written"], (1, 1))
    assert list(group.results()) == [AWKWARD]
    assert [attempt.outcome for attempt in group.history()] == ["succeeded"]
    assert not Receipt.objects.exists()


def test_whoever_is_first_wins():
    committed, cancelled, taken = claims = claim_members(filled(Once(), Once(), Once()))
    assert commit(committed)
    assert JobRecord.objects.exclude(pk=taken.id).cancel() == 1
    verdicts = {committed.id: True, cancelled.id: False, taken.id: False}
    assert receipts.void_unless_committed(claims) == verdicts
    assert [commit(cancelled), commit(taken)] == [False, False]


def test_a_commit_that_is_pending_holds_up_no_other_claim():
    pending, *others = claims = claim_members(filled(*[Once()] * 5))
    with Session() as job, job.transaction():
        job.run(commit, pending)
        assert receipts.void_unless_committed(claims) == {claim.id: False for claim in others}
    assert receipts.final_token([pending]) == {pending.id: None}


def test_a_job_whose_row_could_not_go_is_not_repeated_by_a_retry():
    record = Once().enqueue()
    query("CREATE TABLE orders (job_id bigint REFERENCES jobgroups_job)")
    try:
        query("INSERT INTO orders VALUES (%s)", record.pk)
        drain()
    finally:
        query("DROP TABLE orders")
    JobRecord.objects.get(state="failed").retry()
    drain()
    assert (notes(), record.result(), Receipt.objects.count()) == (["written"], AWKWARD, 0)


def test_only_old_void_receipts_are_dropped():
    done, waiting, old, recent = claim_members(filled(*[Once()] * 4))
    assert commit(done)
    assert commit(waiting)
    complete([(done, Committed())])
    receipts.void_unless_committed([old, recent])
    query(
        "UPDATE jobgroups_receipt SET voided_at = now() - %s WHERE job_id = %s",
        timedelta(31),
        old.id,
    )
    receipts.DROP_UNNEEDED.apply()
    assert set(Receipt.objects.values_list("job_id", flat=True)) == {waiting.id, recent.id}


class AsTenant(Once):
    def perform(self) -> str:
        query("SET LOCAL ROLE tenant")
        return super().perform()


ROLES = """
    CREATE ROLE app; CREATE ROLE tenant; GRANT ALL ON ALL TABLES IN SCHEMA public TO app;
    GRANT ALL ON testapp_event TO tenant; CREATE ROLE login LOGIN {} IN ROLE app, tenant;
    CREATE TABLE audit (who text); GRANT ALL ON audit TO public;
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql
    AS $$ BEGIN INSERT INTO audit VALUES (current_user); RETURN NULL; END $$;
    CREATE CONSTRAINT TRIGGER audit AFTER INSERT ON testapp_event INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION audit()
"""


@pytest.mark.parametrize("login", ["INHERIT", "NOINHERIT"])
def test_with_assume_role_deferred_triggers_fire_as_the_jobs_role(server, jobworker, login):
    query(ROLES.format(login))
    enqueue_many([Once(), AsTenant()] * 10)
    database = database_settings(USER="login")
    database["OPTIONS"] = {**database["OPTIONS"], "assume_role": "app"}
    assert jobworker("--burst", database=database).wait() == 0
    assert query("SELECT who, count(*) FROM audit GROUP BY 1 ORDER BY 1") == [
        ("app", 10),
        ("tenant", 10),
    ]
    assert not JobRecord.objects.exists()


class LosesItsConnection(Watched):
    @hooks.around_job_attempt
    def in_a_transaction(self):
        with transaction.atomic():
            yield

    def work(self):
        if len(marks(self.label)) == 1:
            query("SELECT pg_terminate_backend(pg_backend_pid())")


class LosesItAtomically(LosesItsConnection):
    class Meta:
        atomic = True


class LosesItAfterItsLastQuery(LosesItsConnection):
    def perform(self):
        note("done late")
        mark(self.label)
        with suppress(OperationalError):
            self.work()


class WrapsTheLoss(LosesItsConnection):
    def work(self):
        try:
            super().work()
        except OperationalError as error:
            raise RuntimeError from error


def test_a_connection_that_is_lost_in_a_hooks_transaction_uses_no_attempt(jobworker):
    enqueue_many([LosesItsConnection(label="plain"), LosesItAtomically(label="atomic")])
    enqueue_many([LosesItAfterItsLastQuery(label="late"), WrapsTheLoss(label="wrapped")])
    assert jobworker("--burst").wait() == 0
    assert sorted(notes()) == ["done atomic", "done late", "done plain", "done wrapped"]


class Increments(Watched):
    class Meta:
        atomic = True

    def work(self):
        query("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        name = Account.objects.get().name
        mark("read")
        wait_for("read", times=2)
        Account.objects.update(name=f"{name}+")


def test_a_concurrent_update_uses_no_attempt(jobworker):
    Account.objects.create(name="")
    enqueue_many([Increments(label="increments")] * 2)
    jobworker()
    wait_until_none_is_left()
    assert Account.objects.get().name == "++"
