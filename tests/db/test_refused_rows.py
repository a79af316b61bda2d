"""A row that the database refuses to change stops no other row, and no other chore."""

from datetime import timedelta

import pytest
from django.db import DatabaseError
from django.db.models.functions import Now

from django_jobgroups import Job, Limit, current_job, enqueue_many
from django_jobgroups.models import JobAttempt, JobGroup, JobRecord, Result, Schedule, Worker
from django_jobgroups.testing import drain
from tests.support.queue import callbacks, filled, state
from tests.support.servers import TIMEOUT, query
from tests.support.transactions import Session
from tests.support.waiting import eventually
from tests.testapp.jobs import Noop, Note
from tests.testapp.models import note, notes

SOON = timedelta(milliseconds=200)
TOMORROW = timedelta(days=1)


@pytest.fixture
def meddle(transactional_db):
    """A schema for the project's own keys and triggers, which goes with all of them."""
    query(
        """CREATE SCHEMA meddling;
           CREATE FUNCTION meddling.refuse() RETURNS trigger LANGUAGE plpgsql
           AS $$ BEGIN RAISE 'Not this one.'; END $$"""
    )
    yield
    query("DROP SCHEMA meddling CASCADE")


@pytest.fixture(params=["RAISE 'No.'", "RETURN NULL"])
def loudly_or_not(meddle, request):
    query(
        f"""CREATE OR REPLACE FUNCTION meddling.refuse() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN {request.param}; END $$"""
    )


def refer_to(table, *ids, key="INITIALLY DEFERRED"):
    query(f"CREATE TABLE meddling.{table} (id bigint REFERENCES jobgroups_{table} {key})")
    query(f"INSERT INTO meddling.{table} SELECT unnest(%s)", list(ids))


def refuse(event, table, when):
    query(
        f"""CREATE TRIGGER refuse BEFORE {event} ON jobgroups_{table}
            FOR EACH ROW WHEN ({when}) EXECUTE FUNCTION meddling.refuse()"""
    )


def all_else_goes_on():
    with JobGroup.objects.open(on_completion_job=Note(label="completed")) as group:
        group.enqueue(Noop())
    Note(label="delayed").enqueue(run_after=SOON)
    entry = {"job": "tests.testapp.jobs.Note", "arguments": {"label": "fired"}}
    Schedule.objects.create(name="healthy", every=timedelta(seconds=1), **entry)
    eventually(lambda: {"completed", "delayed", "fired"} <= set(notes()))


def waiting_group(size, **options):
    group = JobGroup.objects.create(**options)
    group.enqueue_many([Note(label="never")] * size, run_after=TOMORROW)
    return group, list(group.members().order_by("pk").values_list("pk", flat=True))


@pytest.mark.parametrize("key", ["INITIALLY DEFERRED", "ON DELETE RESTRICT"])
def test_a_cancelled_group_ends_although_some_members_cannot_be_deleted(meddle, jobworker, key):
    group, ids = waiting_group(200, on_cancellation_job=Note(label="cancelled"))
    refer_to("job", *ids[3::50], key=key)
    assert group.cancel()

    worker = jobworker()

    all_else_goes_on()
    eventually(lambda: notes("cancelled"))
    assert [job.pk for job in group.failures()] == ids[3::50]
    assert "violates" in group.failures()[0].last_error
    progress = group.progress()
    assert (progress.cancelled, progress.failed, progress.pending) == (196, 4, 0)
    assert f"Could not discard job {ids[3]}" in worker.output


def test_so_does_one_that_settling_itself_cancels(meddle, jobworker):
    earlier = JobGroup.objects.create()
    later, ids = waiting_group(3, after=[earlier])
    refer_to("job", ids[1])
    earlier.cancel()
    assert jobworker("--burst").wait() == 0
    later.refresh_from_db()
    assert (later.state, later.failures().get().pk) == ("cancelled", ids[1])


def test_a_group_that_cannot_end_holds_up_no_other_and_ends_once_it_can(loudly_or_not, jobworker):
    groups = [JobGroup.objects.create(on_completion_job=Note(label="end")) for _ in range(20)]
    refuse("UPDATE OF finished_at", "group", f"NEW.id = {groups[7].pk}")
    JobGroup.objects.update(queueing_complete=True)

    jobworker()

    all_else_goes_on()
    eventually(lambda: list(JobGroup.objects.filter(finished_at=None)) == [groups[7]])
    query("DROP TRIGGER refuse ON jobgroups_group")
    eventually(lambda: len(notes("end")) == 20)


def test_nor_does_one_whose_member_waits_for_a_locked_row(meddle, jobworker):
    group, ids = waiting_group(3)
    refer_to("job", ids[0], key="ON DELETE CASCADE")
    with Session() as app, app.transaction():
        app.run(query, "SELECT FROM meddling.job FOR UPDATE")
        group.cancel()
        jobworker()
        all_else_goes_on()
    assert group.wait(40)
    assert group.progress().cancelled == 3


def test_expired_jobs_go_but_for_one_that_cannot(meddle, jobworker):
    enqueue_many([Note(label="never")] * 30, queue="unserved", expires_after=SOON)
    kept = JobRecord.objects.order_by("pk")[4]
    refer_to("job", kept.pk)
    jobworker("--queues=default")
    all_else_goes_on()
    left = JobRecord.objects.filter(queue="unserved").values_list("pk", "state")
    eventually(lambda: list(left.all()) == [(kept.pk, "failed")])


@pytest.mark.parametrize(
    ("change", "options"),
    [
        ("NEW.state = 'ready'", {"run_after": SOON}),
        ("NEW.state = 'running'", {}),
        ("NOT NEW.parked", {}),
    ],
    ids=["promote", "claim", "resume"],
)
def test_a_job_that_cannot_be_updated_holds_up_none_behind_it(
    loudly_or_not, jobworker, change, options
):
    enqueue_many([Note(label=f"job {number}") for number in range(30)], **options)
    JobRecord.objects.update(parked="parked" in change)
    refuse("UPDATE", "job", f"""{change} AND NEW.arguments ~ '"job (0|17)"'""")
    jobworker()
    all_else_goes_on()
    eventually(lambda: len(notes("job")) == 28)
    query("DROP TRIGGER refuse ON jobgroups_job")
    eventually(lambda: len(notes("job")) == 30)


@pytest.mark.parametrize("refused", [{}, {"limit": Limit("key", concurrency=1)}], ids=str)
def test_nor_any_in_another_kind_of_lane(loudly_or_not, jobworker, refused):
    Note(label="refused").enqueue(**refused)
    refuse("UPDATE", "job", "NEW.arguments ~ 'refused'")
    for options in ({}, {"limit": Limit("key", concurrency=1)}, {"limit": Limit("other")}):
        enqueue_many([Note(label="job")] * 10, **options)
    jobworker()
    all_else_goes_on()
    eventually(lambda: len(notes("job")) == 30)


@pytest.mark.parametrize("table", ["attempt", "tally"])
def test_a_job_ends_although_its_history_is_refused(meddle, jobworker, table):
    refuse("INSERT", table, "NEW.queue = 'refused'")
    limit = Limit("key", concurrency=1)
    enqueue_many([Note(label="first"), Note(label="second")], queue="refused", limit=limit)
    worker = jobworker()
    all_else_goes_on()
    eventually(lambda: not JobRecord.objects.filter(queue="refused").exists())
    assert notes("first") + notes("second") == ["first", "second"]
    assert "attempt to the history" in worker.output


@pytest.mark.parametrize("limit", [None, 2])
def test_a_member_that_cannot_be_released_holds_up_no_other(loudly_or_not, jobworker, limit):
    group = JobGroup.objects.create(blocked=True, max_concurrency=limit)
    group.enqueue_many([Note(label=f"job {number}") for number in range(20)])
    refuse("UPDATE", "job", """NEW.arguments ~ '"job (5|6)"'""")
    group.unblock()
    worker = jobworker()
    eventually(lambda: len(notes("job")) == 18)
    assert "Could not release job" in worker.output
    query("DROP TRIGGER refuse ON jobgroups_job")
    eventually(lambda: len(notes("job")) == 20)


def test_a_member_that_cannot_be_claimed_gives_up_its_slot(loudly_or_not, jobworker):
    group = JobGroup.objects.create(max_concurrency=1)
    group.enqueue_many([Note(label=f"job {number}") for number in range(10)])
    refuse("UPDATE", "job", """NEW.arguments ~ '"job (0|6)"'""")
    worker = jobworker()
    eventually(lambda: len(notes("job")) == 8)
    assert "Could not claim job" in worker.output
    query("DROP TRIGGER refuse ON jobgroups_job")
    eventually(lambda: len(notes("job")) == 10)


def test_a_job_whose_row_stays_fails_each_time(loudly_or_not, jobworker):
    refuse("DELETE", "job", "OLD.arguments ~ 'stays'")
    record = Note(label="stays").enqueue()
    enqueue_many([Note(label="goes")] * 10)
    jobworker()
    for runs in (1, 2):
        eventually(lambda: list(JobRecord.objects.values_list("state", flat=True)) == ["failed"])
        assert (len(notes("stays")), len(notes("goes"))) == (runs, 10)
        record.retry()


def test_figures_are_added_up_but_for_those_that_are_refused(meddle, jobworker):
    refuse("INSERT", "metric", "NEW.queue = 'refused'")
    Noop().enqueue(queue="refused")
    Noop().enqueue()
    drain()
    jobworker()
    eventually(lambda: query("SELECT DISTINCT queue FROM jobgroups_metric") == [("default",)])


class Keep(Noop):
    class Meta:
        keep_result = True


def test_pruning_goes_on_past_rows_that_cannot_be_deleted(meddle, jobworker):
    enqueue_many([Keep()] * 10)
    for _ in range(10):
        JobGroup.objects.create().mark_queueing_complete()
    drain()
    kept = [model.objects.order_by("pk")[2].pk for model in (JobAttempt, Result, JobGroup)]
    refer_to("attempt", kept[0])
    refer_to("result", kept[1])
    refuse("DELETE", "group", f"OLD.id = {kept[2]}")

    worker = jobworker("--burst", KEEP_FINISHED=timedelta(0), KEEP_HISTORY=timedelta(0))

    assert worker.wait() == 0
    assert [model.objects.get().pk for model in (JobAttempt, Result, JobGroup)] == kept


def test_a_group_that_cannot_be_deleted_stays_whole(loudly_or_not, jobworker):
    group = filled(Keep(), Keep())
    drain()
    refuse("DELETE", "group", "true")

    with pytest.raises(DatabaseError):
        group.delete()
    worker = jobworker("--burst", KEEP_FINISHED=timedelta(0))

    assert worker.wait() == 0
    assert worker.output.count(f"Could not prune group {group.pk}: ") == 1
    assert (group.progress().succeeded, Result.objects.count()) == (2, 2)


def test_a_schedule_that_cannot_be_written_or_read_stops_no_other(loudly_or_not, jobworker):
    entry = {"job": "tests.testapp.jobs.Noop", "every": timedelta(seconds=1)}
    for name in ("unwritable", "unreadable"):
        Schedule.objects.create(name=name, **entry)
    query("UPDATE jobgroups_stored_schedule SET due_at = '-infinity' WHERE name = 'unreadable'")
    refuse("UPDATE", "stored_schedule", "NEW.name = 'unwritable'")
    worker = jobworker()
    all_else_goes_on()
    worker.wait_for_output("'unwritable' did not fire")


@pytest.mark.parametrize("end", ["completed", "cancelled"])
def test_a_stage_that_cannot_follow_the_earlier_does_so_once_it_can(loudly_or_not, jobworker, end):
    earlier = JobGroup.objects.create()
    with JobGroup.objects.open(after=[earlier], **callbacks()) as later:
        later.enqueue(Noop())
    refuse("UPDATE", "group", f"NEW.id = {later.pk}")
    earlier.cancel() if end == "cancelled" else earlier.mark_queueing_complete()
    jobworker().wait_for_output(f"Could not settle group {later.pk}")
    query("DROP TRIGGER refuse ON jobgroups_group")
    eventually(lambda: notes(f"group {end}"))


def test_a_group_ends_only_with_its_completion_job(loudly_or_not, jobworker):
    group = filled(Noop())
    refuse("INSERT", "job", "NEW.ended_group_id IS NOT NULL")
    jobworker().wait_for_output(f"Could not settle group {group.pk}")
    assert state(group) == "active"
    query("DROP TRIGGER refuse ON jobgroups_job")
    eventually(lambda: notes("group completed"))


def test_a_child_that_cannot_be_cancelled_holds_up_no_sibling(loudly_or_not, jobworker):
    parent = JobGroup.objects.create(blocked=True)
    stuck, _ = (filled(Noop(), name=name, parent=parent) for name in ("stuck", "sibling"))
    refuse("UPDATE", "group", f"NEW.id = {stuck.pk}")
    parent.cancel()
    jobworker().wait_for_output(f"Could not settle group {stuck.pk}")
    eventually(lambda: notes("sibling cancelled"))
    query("DROP TRIGGER refuse ON jobgroups_group")
    eventually(lambda: notes("stuck cancelled"))


@pytest.mark.parametrize(
    "enqueue",
    [
        lambda job: job.enqueue(),
        lambda job: job.enqueue(unique_key="key"),
        lambda job: enqueue_many([Noop(), job]),
        lambda job: JobGroup.objects.create().enqueue(job),
    ],
)
def test_a_job_that_cannot_be_inserted_is_its_callers_error(loudly_or_not, enqueue):
    refuse("INSERT", "job", "NEW.arguments ~ 'refused'")
    with pytest.raises(DatabaseError, match=r"^(No\.|A trigger has skipped the row\.$)"):
        enqueue(Note(label="refused"))
    assert not JobRecord.objects.exists()


class Save(Job):
    value: str

    class Meta:
        max_attempts = 1

    def perform(self):
        current_job().report_progress(1, message=self.value)
        current_job().save_checkpoint(self.value)
        note(f"saved {self.value}")


def test_a_refused_checkpoint_is_its_own_jobs_error(meddle, jobworker):
    refuse("INSERT", "checkpoint", "NEW.value ~ 'bad'")
    refuse("INSERT", "progress", "NEW.message ~ 'bad'")
    enqueue_many(Save(value=value) for value in ("bad", "a", "b", "c"))
    assert jobworker("--burst").wait() == 0
    assert sorted(notes()) == ["saved a", "saved b", "saved c"]
    assert "Not this one" in JobRecord.objects.get().last_error


def test_a_dead_worker_whose_row_must_stay_keeps_no_other_from_being_reaped(meddle, jobworker):
    dead = [
        Worker.objects.create(host="gone", pid=pid, queues=[], threads=1, expires_at=Now())
        for pid in (1, 2)
    ]
    refer_to("worker", dead[0].pk)
    Note(label="recovered").enqueue()
    JobRecord.objects.update(state="running", worker_id=dead[1].pk)
    jobworker(WORKER_TIMEOUT=TIMEOUT)
    eventually(lambda: notes("recovered"))


def test_a_chore_that_always_fails_keeps_no_other_from_its_turn(meddle, jobworker):
    query("ALTER TABLE jobgroups_ledger SET SCHEMA meddling")
    try:
        query("CREATE VIEW jobgroups_ledger AS SELECT * FROM meddling.jobgroups_ledger")
        query("CREATE RULE broken AS ON DELETE TO jobgroups_ledger DO INSTEAD NOTHING")
        JobGroup.objects.create()
        worker = jobworker()
        worker.wait_for_output("the maintenance thread is trying again")
        Note(label="delayed").enqueue(run_after=SOON)
        eventually(notes)
        worker.stop()
    finally:
        query("DROP VIEW jobgroups_ledger; ALTER TABLE meddling.jobgroups_ledger SET SCHEMA public")
