"""A database error that is caught inside a transaction never loses work in silence."""

from contextlib import suppress
from datetime import timedelta

import psycopg
import pytest
from django.db import DatabaseError, IntegrityError, OperationalError, connection, transaction
from django.db.models.functions import Now
from django.db.transaction import TransactionManagementError

from django_jobgroups import Job, enqueue_many, hooks, signals
from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.testing import drain
from tests.testapp.jobs import Flaky, Noop, Note
from tests.testapp.models import Event, note, notes

pytestmark = pytest.mark.django_db(transaction=True)


def orm_error(**kwargs):
    note("undone")
    transaction.on_commit(lambda: note("undone too"))
    Event.objects.create(label=None)


def sql_error(**kwargs):
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1 / 0")


def caught_error(**kwargs):
    with suppress(IntegrityError):
        orm_error()


def caught_sql_error(**kwargs):
    with suppress(DatabaseError):
        sql_error()


def error_before_any_query(**kwargs):
    Event.objects.create(pid="not a number")


ERRORS = [orm_error, sql_error, caught_error, caught_sql_error, error_before_any_query]


def open_a_group():
    with JobGroup.objects.open(on_completion_job=Noop()) as group:
        group.enqueue_many([Noop(), Noop()])


@pytest.mark.parametrize("receiver", ERRORS)
@pytest.mark.parametrize(
    ("enqueue", "stored"),
    [(Noop().enqueue, 1), (lambda: enqueue_many([Noop()] * 3), 3), (open_a_group, 2)],
    ids=["one", "many", "group"],
)
def test_a_job_enqueued_receiver_undoes_only_itself(connect, caplog, receiver, enqueue, stored):
    connect(signals.job_enqueued, lambda **kwargs: note("earlier receiver"))
    connect(signals.job_enqueued, receiver)
    connect(signals.job_enqueued, lambda **kwargs: note("later receiver"))
    with transaction.atomic():
        note("the caller's")
        enqueue()
    assert JobRecord.objects.count() == stored
    assert set(notes()) == {"the caller's", "earlier receiver", "later receiver"}
    assert receiver.__name__ in caplog.text


def test_bulk_stores_what_it_reports_without_a_callers_transaction(connect):
    connect(signals.job_enqueued, orm_error)
    assert enqueue_many([Noop()] * 3) == JobRecord.objects.count() == 3


def test_a_receiver_that_makes_no_query_costs_none(connect, django_assert_max_num_queries):
    connect(signals.job_enqueued, lambda **kwargs: None)
    with django_assert_max_num_queries(6):
        enqueue_many([Noop()] * 50)


def on_the_drivers_cursor(**kwargs):
    with suppress(psycopg.Error):
        connection.connection.execute("SELECT 1 / 0")


@pytest.mark.parametrize("receiver", [on_the_drivers_cursor, lambda **kwargs: connection.close()])
def test_the_caller_hears_of_a_transaction_that_cannot_be_mended(connect, receiver):
    connect(signals.job_enqueued, receiver)
    with pytest.raises(TransactionManagementError), transaction.atomic():
        Noop().enqueue()


def test_ctrl_c_in_a_receiver_reaches_the_caller(connect):
    def interrupted(**kwargs):
        raise KeyboardInterrupt

    connect(signals.job_enqueued, interrupted)
    with pytest.raises(KeyboardInterrupt):
        enqueue_many([Noop()])


@pytest.mark.parametrize("catch", [caught_error, caught_sql_error])
def test_an_error_that_the_iterable_or_a_wrapper_caught_is_reported(connect, catch):
    def jobs():
        yield from [Noop()] * 2000
        catch()

    def wrapper(**kwargs):
        yield
        catch()

    with pytest.raises(TransactionManagementError, match="was caught inside a transaction"):
        enqueue_many(jobs())
    connect(signals.job_enqueuing, wrapper)
    with pytest.raises(TransactionManagementError, match="was caught inside a transaction"):
        Noop().enqueue()
    assert not JobRecord.objects.exists()


def timing_out(cue):
    def wrapper(execute, sql, *rest):
        if cue in sql:
            return execute("SET statement_timeout = 1; SELECT pg_sleep(60)", None, *rest[1:])
        return execute(sql, *rest)

    return connection.execute_wrapper(wrapper)


REFRESH = 'SELECT "jobgroups_group"."id"'


def test_open_stores_its_group_although_the_refresh_at_its_end_times_out(caplog):
    earlier = JobGroup.objects.create()
    with timing_out(REFRESH), JobGroup.objects.open(after=[earlier]) as group:
        group.enqueue_many([Noop()] * 2)
    assert JobRecord.objects.count() == 2
    assert "statement timeout" in caplog.text


def test_a_timeout_in_a_refresh_is_raised_while_the_transaction_can_still_be_lost():
    group = JobGroup.objects.create()
    with timing_out(REFRESH), pytest.raises(OperationalError), transaction.atomic():
        group.unblock()


@pytest.mark.parametrize("cue", [REFRESH, "FOR NO KEY UPDATE"], ids=["refresh", "settle"])
def test_what_follows_a_change_may_fail_only_after_its_commit(cue):
    group = JobGroup.objects.create()
    with timing_out(cue):
        assert group.block()
        transaction.set_autocommit(False)
        try:
            with pytest.raises(OperationalError):
                group.unblock()
        finally:
            transaction.rollback()
            transaction.set_autocommit(True)
    assert JobGroup.objects.get().blocked


def in_transaction(*args, **kwargs):
    with transaction.atomic():
        yield


class InTransaction(Note):
    """Its work is in a transaction that a hook opens, as for row-level security."""

    where: str = ""
    error: str = ""

    outermost = hooks.around_job_attempt(lambda self: (yield from in_transaction()))

    def stumble(self, place):
        if place == self.where:
            globals()[self.error]()

    @hooks.around_job_attempt
    def inner(self):
        yield
        self.stumble("around")

    def perform(self):
        super().perform()
        self.stumble("perform")

    def on_after(self):
        self.stumble("on_after")

    @hooks.after_job_attempt
    def last(self):
        self.stumble("after")


@pytest.mark.parametrize("error", ["orm_error", "sql_error", "caught_error"])
@pytest.mark.parametrize("where", ["on_after", "after", "around", "succeeded"])
def test_a_later_hooks_error_undoes_none_of_the_jobs_work(connect, where, error):
    connect(signals.job_succeeded, lambda job, **kwargs: job.stumble("succeeded"))
    InTransaction(label="work", where=where, error=error).enqueue()
    assert drain() == 1
    assert (notes(), JobRecord.objects.count()) == (["work"], 0)


@pytest.mark.parametrize(
    ("where", "error"),
    [
        ("perform", "caught_error"),
        ("perform", "caught_sql_error"),
        ("after", "on_the_drivers_cursor"),
    ],
)
def test_a_job_whose_work_was_rolled_back_has_not_succeeded(where, error):
    InTransaction(label="work", where=where, error=error).enqueue()
    with pytest.raises(TransactionManagementError, match="was caught inside a transaction"):
        drain()
    assert (notes(), JobRecord.objects.get().attempts) == ([], 1)


def test_a_late_error_is_retried_after_the_jobs_own_delay(connect):
    def broken(**kwargs):
        yield
        raise ValueError

    connect(signals.job_started, broken)
    Flaky(errors=0, delay=timedelta(days=2)).enqueue()
    drain(raise_errors=False)
    assert JobRecord.objects.filter(run_after__gt=Now() + timedelta(days=1)).exists()


def test_a_started_wrappers_error_reaches_the_transaction_around_it(connect):
    def broken(**kwargs):
        yield
        raise ValueError

    connect(signals.job_started, in_transaction)
    connect(signals.job_started, broken)
    Note(label="work").enqueue()
    drain(raise_errors=False)
    assert (notes(), JobRecord.objects.get().attempts) == ([], 1)


def test_an_atomic_job_that_a_hook_rolls_back_has_not_succeeded():
    class Undone(Job):
        class Meta:
            atomic = True

        @hooks.around_job_attempt
        def roll_back(self):
            with transaction.atomic():
                yield
                transaction.set_rollback(True)

        def perform(self):
            note("work")

    Undone().enqueue()
    with pytest.raises(TransactionManagementError, match="rolled the atomic job back"):
        drain()
    assert JobRecord.objects.get().state == "scheduled"
