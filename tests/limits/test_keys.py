"""A key's promises, one claim at a time."""

from datetime import timedelta

import pytest
from django.db.models import F

from django_jobgroups import Job, Limit, Snooze, controls, enqueue_many, hooks, stats
from django_jobgroups.models import JobGroup, JobRecord, KeyBucket, Pause
from django_jobgroups.testing import drain, run
from tests.limits.shortcuts import ORDERED, Throttled, add, claim_all, labels_of, states
from tests.support.internals import Errored, pauses, rates, settle_fully, statements, surveys
from tests.support.queue import FAILED, OOPS, filled, finish, state
from tests.support.transactions import Session
from tests.testapp.jobs import Noop, Note
from tests.testapp.models import notes

pytestmark = pytest.mark.django_db


class OfTenant(Note):
    tenant: str = ""

    @hooks.before_job_enqueue
    def choose_tenant(self):
        self.tenant = self.tenant or "default"

    def limited_by(self):
        return Limit(self.tenant, concurrency=2)


def drop_expired():
    pauses.DROP_ENDED_PAUSES.apply()
    rates.DROP_FULL_BUCKETS.apply()


def keys():
    return list(JobRecord.objects.order_by("pk").values_list("limit_key", flat=True))


class TestEnqueueing:
    def test_a_limit_is_stored_on_every_path_and_the_option_wins(self):
        given, job = Limit("given"), OfTenant(label="")
        assert job.enqueue().limit_concurrency == 2
        job.enqueue(limit=given)
        enqueue_many([job, Noop()])
        group = JobGroup.objects.create()
        group.enqueue(job, limit=given)
        group.enqueue_many([job], limit=given)
        JobGroup.objects.create(
            on_cancellation_job=job, on_cancellation_job_options={"limit": Limit("callback")}
        ).cancel()
        settle_fully(JobGroup.objects.values_list("pk", flat=True))
        assert keys() == ["default", "given", "default", None, "given", "given", "callback"]

    @pytest.mark.parametrize(
        "body", [{"__annotations__": {"limited_by": str}}, {"limited_by": "law"}]
    )
    def test_nothing_else_can_have_the_methods_name(self, body):
        with pytest.raises(TypeError, match="limited_by"):
            type("Odd", (Noop,), body)

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ({"key": ""}, "key must not be empty"),
            ({"key": "k" * 256}, "key has 256 characters"),
            ({"key": 7}, "key must be a string"),
            ({"concurrency": 0}, "concurrency must be between 1"),
            ({"concurrency": 2, "ordered": True}, "concurrency cannot be 2"),
            ({"ordered": "yes"}, "ordered must be True or False"),
            ({"rate": "10/sec"}, "rate is '10/sec'"),
            ({"rate": "0/s"}, "rate is '0/s'"),
        ],
    )
    def test_a_bad_limit_is_named(self, arguments, message):
        with pytest.raises((TypeError, ValueError), match=message):
            Limit(**{"key": "a", **arguments})

    @pytest.mark.parametrize("method", [lambda self: 1 / 0, lambda self: "tenant:1"])
    def test_a_broken_method_is_named_and_nothing_is_written(self, method):
        class Broken(Job):
            limited_by, perform = method, Noop.perform

        with pytest.raises((ZeroDivisionError, TypeError), match=r"Broken.limited_by\(\)"):
            enqueue_many([Noop(), Broken()])
        with pytest.raises(TypeError, match="limit must be a Limit"):
            Noop().enqueue(limit="tenant:1")
        assert keys() == []


def test_keys_take_turns_however_many_groups_they_have():
    for number in range(5):
        JobGroup.objects.create().enqueue(Note(label=f"a{number}"), limit=Limit("a"))
    add(Limit("b"), "b0", "b1")
    add(None, "none0", "none1")
    drain()
    assert " ".join(notes()) == "none0 a0 none1 b0 a1 b1 a2 a3 a4"


class TestConcurrency:
    def test_only_running_jobs_hold_slots_over_all_queues(self):
        add(Limit("a", concurrency=3), 1, 2)
        add(Limit("a", concurrency=3), 3, 4, 5, queue="other")
        first = claim_all()
        assert (labels_of(first), claim_all()) == (["1", "2", "3"], [])
        finish(first[:1], Errored(OOPS, timedelta(hours=1)))
        finish(first[1:2], FAILED)
        assert labels_of(claim_all()) == ["4", "5"]

    def test_each_job_starts_under_its_own_number_and_none_overtakes(self):
        for label, concurrency in [(1, 1), (2, 3), (3, 2), (4, 9)]:
            add(Limit("a", concurrency=concurrency), label)
        first = claim_all()
        assert labels_of(first) == ["1", "2"]
        finish(first[:1])
        assert labels_of(claim_all()) == ["3", "4"]

    def test_a_claim_passes_over_a_key_that_another_is_claiming(self, transactional_db):
        add(Limit("a", concurrency=1), 1)
        add(Limit("a", concurrency=1), 2, queue="other")
        with Session() as other, other.transaction():
            assert labels_of(other.run(claim_all)) == ["1"]
            assert claim_all() == []

    def test_a_blocked_groups_members_are_not_in_the_way(self):
        group = JobGroup.objects.create()
        group.enqueue(Note(label="blocked"), limit=Limit("a", concurrency=1))
        add(Limit("a", concurrency=1), "free")
        JobGroup.objects.update(blocked=True)
        assert labels_of(claim_all()) == ["free"]


class TestRate:
    def pass_time(self, **duration):
        span = timedelta(**duration)
        KeyBucket.objects.update(spent_at=F("spent_at") - span, until=F("until") - span)

    def test_a_day_of_eager_claims_stays_near_the_limit(self):
        add(Limit("a", rate="100/d"), *range(200))
        starts = len(claim_all())
        for _ in range(48):
            self.pass_time(minutes=30)
            starts += len(claim_all())
        assert 100 <= starts <= 110

    def test_a_higher_rate_does_not_wait_for_what_a_lower_one_has_spent(self):
        add(Limit("a", rate="1/d"), 1, 2)
        assert (labels_of(claim_all()), claim_all()) == (["1"], [])
        controls.set_limit(key="a", rate="1000/s")
        assert labels_of(claim_all()) == ["2"]

    def test_it_adds_to_the_queues(self):
        add(Limit("a", rate="100/d"), *range(20))
        [lane] = surveys.survey(None, quarantined=False)
        lane.queue_rate = "1/h"
        claims = statements.claim([(lane, 20)], None, quarantined=False)
        assert (len(claims), len(claim_all())) == (1, 9)

    def test_nothing_is_kept_once_the_wait_is_over(self):
        add(Limit("a", rate="1/h"), 1)
        finish(claim_all())
        drop_expired()
        assert KeyBucket.objects.exists()
        self.pass_time(minutes=63)
        drop_expired()
        assert not KeyBucket.objects.exists()

    def test_the_test_helpers_do_not_wait_for_it(self):
        add(Limit("a", rate="1/d"), 1, 2)
        assert drain() == 2


class TestOrder:
    def test_it_goes_before_priorities_and_queues(self):
        for label, priority in enumerate([0, 5, -5, 9]):
            add(ORDERED, label, priority=priority, queue=f"q{label % 2}")
        drain()
        assert notes() == ["0", "1", "2", "3"]

    @pytest.mark.parametrize("obstacle", ["time", "group", "failure", "retry"])
    def test_a_job_that_cannot_run_holds_back_those_behind_it(self, obstacle):
        group = JobGroup.objects.create(blocked=obstacle == "group")
        later = timedelta(hours=1)
        first = group.enqueue(Noop(), limit=ORDERED, run_after=later * (obstacle == "time"))
        add(ORDERED, "behind")
        add(Limit("b", ordered=True), "other")
        claims = [claim for claim in claim_all() if claim.id == first.pk]
        finish(claims, FAILED if obstacle == "failure" else Errored(OOPS, later))
        assert claim_all() == []
        first.delete()
        assert labels_of(claim_all()) == ["behind"]

    def test_a_group_gives_its_one_slot_to_the_oldest(self):
        with JobGroup.objects.open(max_concurrency=1) as group:
            for label in range(3):
                group.enqueue(Note(label=str(label)), limit=ORDERED, priority=label)
        settle_fully([group.pk])
        finish(claim_all(), Errored(OOPS, timedelta(hours=1)))
        settle_fully([group.pk])
        assert states() == ["scheduled", "ready", "ready"]
        drain(include_scheduled=True)
        assert (notes(), state(group)) == (["0", "1", "2"], "completed")

    def test_a_late_commit_takes_the_slot_back(self, transactional_db):
        group = JobGroup.objects.create(max_concurrency=1)
        with Session() as slow, slow.transaction():
            slow.run(group.enqueue, Note(label="older"), limit=ORDERED)
            group.enqueue(Note(label="newer"), limit=ORDERED)
            settle_fully([group.pk])
            assert states() == ["ready"]
        drain()
        assert notes() == ["older", "newer"]


def test_a_snooze_can_pause_the_whole_key():
    Throttled().enqueue(limit=Limit("a"))
    add(Limit("a"), "behind")
    add(Limit("b"), "other")
    drain()
    assert (notes(), states()) == (["asked", "other"], ["scheduled", "ready"])
    assert Pause.objects.get().until == JobRecord.objects.earliest("pk").run_after
    drain(include_scheduled=True)
    assert notes()[2:] == ["asked", "answered 1", "behind"]


class Renamed(Note):
    class Meta:
        aliases = ["old name"]


class TestControls:
    @pytest.mark.parametrize("limit", [None, Limit("a")])
    @pytest.mark.parametrize("choice", [{"queue": "mail"}, {"job": Renamed}, {"job": "old name"}])
    def test_a_pause_holds_its_jobs_alone_until_it_is_resumed(self, choice, limit):
        group = filled()
        controls.pause(**choice, reason="Provider is down")
        Renamed(label="paused").enqueue(queue="mail", limit=limit)
        JobRecord.objects.filter(queue="mail").update(name="old name")
        add(limit, "other")
        drain()
        assert sorted(notes()) == [f"{group.name} completed", "other"]
        assert [stats()["queues"]["mail"][figure] for figure in ("runnable", "held")] == [0, 1]
        assert (controls.resume(**choice), controls.resume(**choice)) == (True, False)
        assert drain() == 1

    def test_a_pause_can_run_out_and_is_then_dropped(self):
        add(Limit("a"), 1)
        controls.pause(key="a", duration=timedelta(hours=1))
        assert drain() == 0
        Pause.objects.update(until=F("until") - timedelta(hours=1))
        assert drain() == 1
        drop_expired()
        assert not Pause.objects.exists()

    def test_one_job_can_be_run_in_a_test_whatever_holds_it(self):
        controls.pause(job=OfTenant)
        run(OfTenant(label="ran"))
        assert notes() == ["ran"]

    def test_a_job_that_is_run_in_a_test_leaves_no_pause_behind(self):
        class Limited(Throttled):
            def limited_by(self):
                return Limit("a")

        with pytest.raises(Snooze):
            run(Limited())
        assert not Pause.objects.exists()

    def test_an_override_wins_until_it_is_cleared(self):
        add(Limit("a", concurrency=1), *range(9))
        add(Limit("b"), *"xyz")
        add(Limit("c", ordered=True), "first", "second")
        for key, concurrency in [("a", 3), ("b", 1), ("c", 5)]:
            controls.set_limit(key=key, concurrency=concurrency)
        claims = claim_all()
        assert labels_of(claims) == ["0", "1", "2", "first", "x"]
        finish(claims)
        assert (controls.clear_limit(key="a"), controls.clear_limit(key="a")) == (True, False)
        assert labels_of(claim_all()) == ["3", "second", "y"]

    @pytest.mark.parametrize(
        ("function", "arguments", "message"),
        [
            (controls.pause, {}, "exactly one of queue, key, job"),
            (controls.pause, {"queue": "a", "key": "b"}, "exactly one"),
            (controls.pause, {"queue": "api:*"}, r"no wildcard: 'api:\*'"),
            (controls.pause, {"key": ""}, "key must not be empty"),
            (controls.pause, {"job": Noop()}, "job must be a job class"),
            (controls.pause, {"key": "a", "duration": timedelta(0)}, "duration must be longer"),
            (controls.set_limit, {"key": "a"}, "a concurrency or a rate"),
            (controls.set_limit, {"key": "a", "rate": "fast"}, "rate is 'fast'"),
            (controls.set_limit, {"queue": "a", "concurrency": 1}, "queue has no concurrency"),
        ],
    )
    def test_bad_input_is_named(self, function, arguments, message, django_assert_num_queries):
        with django_assert_num_queries(0), pytest.raises((TypeError, ValueError), match=message):
            function(**arguments)


def test_stats_count_as_runnable_only_what_a_key_lets_start():
    def figures():
        queue = stats()["queues"]["default"]
        return queue["runnable"], queue["held"], queue["estimated"]

    add(Limit("slots", concurrency=2), *range(10))
    add(Limit("rate", rate="1/h"), *range(10))
    add(ORDERED, *range(10))
    add(Limit("turns"), *range(10))
    add(Limit("paused"), *range(10))
    controls.pause(key="paused")
    assert figures() == (14, 36, [])
    claim_all()
    assert figures() == (0, 36, [])
