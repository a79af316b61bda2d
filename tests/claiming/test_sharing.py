"""How groups and queues share workers: turns, max_concurrency and rate limits."""

import signal
from datetime import timedelta

import pytest
from django.db import connection
from django.db.models import F

from django_jobgroups import Job, enqueue_many
from django_jobgroups.models import JobGroup, JobRecord, KeyBucket
from django_jobgroups.testing import drain
from tests.support.internals import statements, surveys
from tests.support.queue import filled
from tests.support.waiting import eventually
from tests.testapp.jobs import Flaky, Gate, Noop, Note, open_gate, wait_at_gate
from tests.testapp.models import note, notes

pytestmark = pytest.mark.usefixtures("transactional_db")


def group_of(label, size, **options):
    with JobGroup.objects.open() as group:
        group.enqueue_many([Note(label=label)] * size, **options)


def test_groups_take_turns_and_ungrouped_jobs_get_every_other():
    group_of("a", 3)
    group_of("b", 3)
    enqueue_many([Note(label="-")] * 3)
    group_of("!", 2, priority=1)
    drain()
    assert "".join(notes()) == "!!-a-b-abab"


def test_a_new_group_overtakes_a_huge_one(jobworker):
    with JobGroup.objects.open() as huge:
        huge.enqueue_many([Gate(), *[Note(label="huge")] * 20_000])
    jobworker("--threads", 1)
    wait_at_gate()
    small = filled(*[Note(label="small")] * 30)
    open_gate()
    assert small.wait(40)
    assert len(notes("huge")) < 20_000


def test_an_ungrouped_job_does_not_wait_for_a_lap_of_many_groups(jobworker):
    groups = JobGroup.objects.bulk_create(JobGroup() for _ in range(500))
    for group in groups:
        group.enqueue(Note(label="member"))
    Note(label="ungrouped").enqueue()
    assert jobworker("--burst", "--threads", 1).wait() == 0
    assert notes().index("ungrouped") < 3


class Breed(Job):
    """Keeps a steady stream of new groups coming, until the old work is done."""

    def perform(self):
        if len(notes("old")) < 40:
            with JobGroup.objects.open() as group:
                group.enqueue(Breed(), queue="a")
            note("bred")


def test_a_stream_of_new_groups_starves_no_old_group_and_no_queue(jobworker):
    group_of("old group", 20, queue="a")
    group_of("old queue", 20, queue="z")
    enqueue_many([Breed()] * 5, queue="a")
    assert jobworker("--burst", "--threads", 1).wait() == 0
    assert notes("bred")
    assert len(notes("old")) == 40


class TestMaxConcurrency:
    def test_the_slots_go_to_the_highest_priority_first(self):
        group = JobGroup.objects.create(max_concurrency=1)
        group.enqueue(Note(label="low"))
        group.enqueue(Note(label="high"), priority=1)
        drain()
        assert notes() == ["high", "low"]

    def test_a_member_that_waits_for_a_retry_holds_no_slot(self):
        filled(Flaky(delay=timedelta(hours=1)), Note(label="next"), max_concurrency=1)
        drain(raise_errors=False)
        assert notes() == ["next"]

    def test_it_holds_over_workers_retries_and_a_crash(self, jobworker):
        jobs = [Gate(label=str(n)) for n in range(3)]
        group = filled(*jobs, *[Crowded()] * 40, max_concurrency=3)
        workers = [jobworker() for _ in range(2)]
        wait_at_gate("0", "1", "2")
        for child in (child for worker in workers for child in worker.children()):
            child.send_signal(signal.SIGKILL)
        eventually(lambda: len(notes("entered")) == 6)
        assert not notes("running")
        open_gate()
        assert group.wait(60)
        assert max(int(label.split()[1]) for label in notes("running")) <= 3
        assert len(notes("running")) == 80


class Crowded(Flaky):
    def on_before(self):
        note(f"running {JobRecord.objects.filter(state='running').count()}")


class TestRateLimits:
    def claim(self, size):
        [lane] = surveys.survey(["mail"], quarantined=False)
        lane.queue_rate = "100/h"
        return len(statements.claim([(lane, size)], None, quarantined=False))

    def pass_time(self, **duration):
        KeyBucket.objects.update(spent_at=F("spent_at") - timedelta(**duration))

    def test_an_hour_of_eager_claims_stays_near_the_limit(self):
        enqueue_many([Noop()] * 500, queue="mail")
        self.claim(50)
        self.pass_time(days=1)
        starts = self.claim(50)
        for _ in range(60):
            self.pass_time(minutes=1)
            starts += self.claim(50)
        assert 100 <= starts <= 110

    def test_a_claim_that_finds_nothing_spends_no_token(self):
        group = JobGroup.objects.create()
        group.enqueue(Noop(), queue="mail")
        JobGroup.objects.update(blocked=True)
        assert self.claim(1) == 0
        JobGroup.objects.update(blocked=False)
        assert self.claim(1) == 1

    def test_a_throttled_backlog_is_shared_not_rewritten_and_in_nobodys_way(self, jobworker):
        def row_versions():
            with connection.cursor() as cursor:
                cursor.execute("SELECT DISTINCT xmin::text FROM jobgroups_job WHERE queue = 'mail'")
                return cursor.fetchall()

        enqueue_many([Note(label="mail")] * 1000, queue="mail", priority=1)
        before = row_versions()
        enqueue_many([Note(label="other")] * 200)
        workers = [jobworker(RATE_LIMITS={"mail": "1/h"}) for _ in range(2)]
        eventually(lambda: len(notes("other")) == 200)
        assert [worker.stop() for worker in workers] == [0, 0]
        assert (notes("mail"), row_versions()) == (["mail"], before)

    def test_a_burst_works_through_a_throttled_queue(self, jobworker):
        group_of("a", 5, queue="mail")
        group_of("b", 5, queue="mail")
        assert jobworker("--burst", "--threads", 1, RATE_LIMITS={"mail": "20/s"}).wait() == 0
        assert sorted(notes()) == [*"aaaaabbbbb"]
