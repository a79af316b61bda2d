import tracemalloc
from datetime import datetime, timedelta

import pytest
from django.db import transaction
from django.utils import timezone
from django.utils.safestring import SafeString

from django_jobgroups import InvalidArguments, Job, Limit, enqueue_many
from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.testing import drain
from tests.support.internals import Released, statements, surveys
from tests.support.queue import finish
from tests.support.transactions import Session, wait_until_someone_waits_for_a_lock
from tests.testapp.jobs import Flaky, Noop, Note
from tests.testapp.models import Event, note, notes

pytestmark = pytest.mark.django_db


class Mail(Job):
    class Meta:
        queue = "mail"
        priority = 5

    def perform(self):
        pass


def test_the_record_shows_the_job_as_stored():
    record = Mail().enqueue()
    stored = JobRecord.objects.values().get()
    assert {name: getattr(record, name) for name in stored} == stored
    assert (record.name, record.queue, record.priority) == (f"{__name__}.Mail", "mail", 5)
    assert (record.attempts, record.group, record.failed_at, record.last_error) == (
        0,
        None,
        None,
        "",
    )


def test_options_override_meta():
    Mail().enqueue(queue="urgent", priority=0)
    enqueue_many([Mail()], queue="urgent", priority=0)
    assert list(JobRecord.objects.values_list("queue", "priority")) == [("urgent", 0)] * 2


def test_jobs_run_by_priority_and_then_in_order():
    for label, priority in [("c", 0), ("d", 0), ("a", 9), ("e", -1), ("b", 9)]:
        Note(label=label).enqueue(priority=priority)
    drain()
    assert notes() == list("abcde")


def test_run_after_is_a_moment_or_a_delay():
    tomorrow = timezone.now() + timedelta(days=1)
    assert Note(label="third").enqueue(run_after=tomorrow).run_after == tomorrow
    enqueue_many([Note(label="second")], run_after=timedelta(hours=1))
    Note(label="first").enqueue(run_after=tomorrow - timedelta(days=2))
    drain()
    assert notes() == ["first"]
    drain(include_scheduled=True)
    assert notes() == ["first", "second", "third"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priority": 101}, "priority must be between -100 and 100"),
        ({"priority": "high"}, "priority must be an integer"),
        ({"queue": ""}, "queue must not be empty"),
        ({"queue": "a\0"}, "queue holds a NUL"),
        ({"queue": "q" * 256}, "the limit is 255"),
        ({"run_after": 60}, "run_after must be a timedelta or an aware datetime"),
        ({"run_after": datetime(2030, 1, 1)}, "run_after must be a timedelta or an aware datetime"),
        ({"run_after": timedelta.max}, "run_after must be within 100 years"),
        ({"run_at": timedelta(1)}, "run_at"),
        ({"unique_key": 7}, "unique_key"),
    ],
)
def test_a_bad_option_is_named(options, message):
    group = JobGroup.objects.create()
    for enqueue in (
        lambda: Noop().enqueue(**options),
        lambda: enqueue_many([Noop()], **options),
        lambda: group.enqueue(Noop(), **options),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            enqueue()
    assert not JobRecord.objects.exists()


@pytest.mark.parametrize("not_a_job", [Noop, "Noop", None])
def test_only_job_instances_are_taken(not_a_job):
    with pytest.raises(TypeError, match="Expected an instance of a Job subclass"):
        enqueue_many([not_a_job])


def test_enqueueing_is_part_of_the_callers_transaction(transactional_db):
    with Session() as app:
        with app.transaction(commit=False):
            app.run(Note(label="rolled back").enqueue)
            app.run(enqueue_many, [Note(label="rolled back")])
        with app.transaction():
            app.run(Note(label="committed").enqueue)
            assert drain() == 0
    drain()
    assert notes() == ["committed"]


def test_bulk_is_all_or_nothing_across_chunks():
    with pytest.raises(InvalidArguments):
        enqueue_many(Note(label=5000 if n == 5000 else "fine") for n in range(5001))
    assert not JobRecord.objects.exists()
    assert enqueue_many([]) == 0


def test_the_bulk_iterable_may_query_the_database():
    Event.objects.bulk_create(Event(label=str(n)) for n in range(4500))
    jobs = (Note(label=event.label) for event in Event.objects.iterator(chunk_size=100))
    assert enqueue_many(jobs) == JobRecord.objects.count() == 4500


def test_bulk_streams_large_jobs():
    tracemalloc.start()
    enqueue_many(Note(label="x" * 200_000 + str(n)) for n in range(300))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30_000_000  # The jobs and their JSON together take 120 MB.


def test_a_stale_record_cannot_undo_a_workers_changes():
    record = Flaky(delay=timedelta(hours=1)).enqueue()
    drain(raise_errors=False)
    record.priority = 7
    record.save()
    assert JobRecord.objects.values_list("state", "attempts", "priority").get() == (
        "scheduled",
        1,
        7,
    )


def test_saving_a_record_refuses_what_it_cannot_change():
    for field, value in [("priority", -200), ("run_after", timezone.now())]:
        record = Noop().enqueue()
        setattr(record, field, value)
        with pytest.raises(ValueError, match=field):
            record.save()


class Reindex(Job):
    def perform(self):
        if not notes():
            note("first run")
            Reindex().enqueue(unique_key="index")
            raise ValueError("Back to waiting, beside the new job.")

    def retry_delay(self, attempt):
        return timedelta(hours=1)


class TestUniqueKey:
    def test_a_waiting_job_is_returned(self):
        first = Note(label="first").enqueue(unique_key="a", run_after=timedelta(hours=1))
        assert Note(label="second").enqueue(unique_key="a") == first
        assert Note(label="other").enqueue(unique_key="b") != first
        drain(include_scheduled=True)
        assert notes() == ["other", "first"]

    def test_a_key_belongs_to_its_class(self):
        class Subclass(Noop):
            pass

        jobs = [Noop(), Subclass(), Note(label="ran")]
        records = [job.enqueue(unique_key="product:1") for job in jobs]
        assert len(set(records)) == 3
        assert [job.enqueue(unique_key="product:1") for job in jobs] == records

    def test_a_job_that_waits_under_a_former_name_is_found(self):
        class Renamed(Noop):
            class Meta:
                aliases = ["shop.jobs.Former"]

        first = Renamed().enqueue(unique_key="a")
        JobRecord.objects.update(name="shop.jobs.Former")
        assert Renamed().enqueue(unique_key="a") == first

    def test_a_started_job_frees_its_key_for_good(self):
        first = Reindex().enqueue(unique_key="index")
        assert drain(raise_errors=False) == 2
        assert Reindex().enqueue(unique_key="index") != first

    @pytest.mark.parametrize("unstarted", [True, False])
    def test_a_job_that_is_handed_back_keeps_its_key_only_if_unstarted(self, unstarted):
        first = Noop().enqueue(unique_key="a")
        [lane] = surveys.survey(None, quarantined=False)
        finish(
            statements.claim([(lane, 1)], None, quarantined=False),
            Released(has_started=not unstarted),
        )
        assert (Noop().enqueue(unique_key="a") == first) == unstarted

    def test_callers_that_find_a_job_do_not_wait_for_each_other(self, transactional_db):
        first = Noop().enqueue(unique_key="a")
        with Session() as other, transaction.atomic():
            assert (
                Noop().enqueue(unique_key="a") == other.run(Noop().enqueue, unique_key="a") == first
            )

    def test_it_is_refused_in_bulk_and_in_groups(self):
        with pytest.raises(ValueError, match="unique_key is refused"):
            enqueue_many([Noop()], unique_key="a")
        with pytest.raises(ValueError, match="unique_key is refused"):
            JobGroup.objects.create().enqueue(Noop(), unique_key="a")

    @pytest.mark.parametrize("commit", [True, False])
    def test_concurrent_enqueues_leave_one_job(self, transactional_db, commit):
        with Session() as first, Session() as second:
            with first.transaction(commit=commit):
                first.run(Noop().enqueue, unique_key="a")
                racing = second.start(Noop().enqueue, unique_key="a")
                wait_until_someone_waits_for_a_lock()
            assert racing.result() == JobRecord.objects.get()

    def test_the_found_job_waits_for_the_callers_commit(self, transactional_db):
        Noop().enqueue(unique_key="a")
        with Session() as other, transaction.atomic():
            Noop().enqueue(unique_key="a")
            assert other.run(drain) == 0
        assert drain() == 1


def test_django_sees_the_stores_queries(django_assert_num_queries):
    with django_assert_num_queries(1) as captured:
        Note(label="100% seen").enqueue()
    assert "INSERT INTO jobgroups_job" in captured[0]["sql"]


@pytest.mark.parametrize("count", [1, 2, 200])
def test_names_may_be_of_a_subclass_of_str(db, count):
    queue, key = SafeString("mail"), SafeString("tenant")
    enqueue_many([Noop()] * count, queue=queue, limit=Limit(key))
    assert set(JobRecord.objects.values_list("queue", "limit_key")) == {("mail", "tenant")}
    assert drain() == count


def test_bulk_jobs_are_admitted_once_and_due_together(transactional_db):
    group = JobGroup.objects.create()

    def jobs():
        yield from [Noop()] * 2001
        with Session() as other:
            other.run(JobGroup(pk=group.pk).mark_queueing_complete)
        yield Noop()

    assert group.enqueue_many(jobs(), run_after=timedelta(hours=1)) == 2002
    assert JobRecord.objects.values("run_after").distinct().count() == 1
    assert group.progress().total == 2002
