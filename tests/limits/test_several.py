"""Several limits on one job, and max_concurrency beside them, one claim at a time."""

from datetime import timedelta

import pytest
from django.db import transaction
from django.db.models import F

from django_jobgroups import Job, Limit, Snooze, controls, enqueue_many, stats
from django_jobgroups.limits import reserving
from django_jobgroups.models import JobGroup, JobRecord, KeyBucket, Pause
from django_jobgroups.testing import drain
from tests.limits.shortcuts import add, claim_all, labels_of
from tests.support.internals import UNSTARTED, Cancelled, Postponed, statements, surveys
from tests.support.queue import OOPS, RELEASED, finish
from tests.support.transactions import Session
from tests.testapp.jobs import Noop, Note
from tests.testapp.models import notes

pytestmark = pytest.mark.django_db

CRM = Limit("crm", concurrency=2, shared=True)
HOURLY = Limit("api", rate="1/h")


def tenant(name, concurrency=None):
    return Limit(name, concurrency=concurrency)


class Sync(Job):
    pauses: bool | str = False

    def key_namespace(self):
        return "acme"

    def limited_by(self):
        return [Limit("own", ordered=True), CRM, Limit("api", rate="100/10s")]

    def perform(self):
        raise Snooze(timedelta(hours=1), whole_key=self.pauses)


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ([Limit(str(n)) for n in range(5)], "has 5 limits; a job can have 4"),
        ([CRM, Limit("a", ordered=True)], "first limit can be ordered, so put 'a' first"),
        ([HOURLY, Limit("api", rate="9/d")], "Two of the job's limits have the key 'api'"),
        ([CRM, "api"], "must be a Limit, a list of them or None"),
        ({CRM}, "must be a Limit, a list of them or None"),
    ],
)
def test_a_bad_list_is_named(limits, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Noop().enqueue(limit=limits)


def test_the_record_describes_the_first_and_an_empty_list_is_no_limit():
    record = Sync().enqueue()
    assert (record.limit_key, record.limit_ordered) == ("acme/own", True)
    assert claim_all()[0].keys == ["acme/own", "crm", "acme/api"]
    assert Sync().enqueue(limit=[]).limit_key is None


@pytest.mark.parametrize("place", range(4))
def test_a_key_counts_its_jobs_in_whichever_place_they_have_it(place):
    others = [Limit(f"other {number}") for number in range(3)]
    add([*others[:place], CRM, *others[place:]], 1)
    running = claim_all()
    add([tenant("a"), CRM], 2, 3)
    assert labels_of(claim_all()) == ["2"]
    finish(running)
    assert labels_of(claim_all()) == ["3"]


def test_a_job_that_waits_at_one_limit_uses_nothing_of_another():
    add([tenant("a", 1)], "first")
    running = claim_all()
    add([tenant("a", 1), HOURLY, CRM], "waits")
    assert (claim_all(), KeyBucket.objects.count()) == ([], 0)
    finish(running)
    assert labels_of(claim_all()) == ["waits"]


def test_one_claim_shares_a_limits_places_among_the_keys():
    for name in "abc":
        add([tenant(name), CRM], f"{name}1", f"{name}2")
    portions = [(lane, 2) for lane in surveys.survey(None, quarantined=False)]
    assert labels_of(statements.claim(portions, None, quarantined=False)) == ["a1", "b1"]


@pytest.mark.parametrize("gate", ["key", "group", "sibling"])
def test_a_backlog_at_one_gate_keeps_no_other_job_of_its_turn_waiting(gate):
    root, first = JobGroup.objects.create(), [] if gate == "sibling" else [tenant("a")]
    group = JobGroup.objects.create(parent=root, max_concurrency=None if gate == "key" else 2)
    group.enqueue_many([Note(label="backlog")] * 3000, limit=first + [CRM] * (gate == "key"))
    root.enqueue(Note(label="behind"), limit=first)
    assert labels_of(claim_all()) == ["backlog", "backlog", "behind"]
    assert [stats()["queues"]["default"][name] for name in ("runnable", "held")] == [0, 2998]


@pytest.mark.parametrize("obstacle", ["pause", "full key", "rate", "order", "unserved queue"])
def test_max_concurrency_counts_only_running_members(obstacle):
    limit = {"rate": HOURLY, "order": Limit("a", ordered=True)}.get(obstacle, tenant("a", 1))
    if obstacle == "pause":
        controls.pause(key="a")
    elif obstacle != "unserved queue":
        add(limit, "outside")
        claim_all()
    group, queue = JobGroup.objects.create(max_concurrency=2), obstacle
    group.enqueue_many([Note(label="waits")] * 4, limit=limit, queue=queue, priority=1)
    for name in "bcd":
        group.enqueue(Note(label=name), limit=tenant(name))
    served = ["default"] + [queue] * (obstacle != "unserved queue")
    found = surveys.survey(served, quarantined=False)[::-1]
    claims = [c for lane in found for c in statements.claim([(lane, 9)], None, quarantined=False)]
    assert labels_of(claims) == ["c", "d"]


def test_a_pause_and_an_override_reach_a_further_key():
    add([tenant("a"), CRM], *range(5))
    controls.pause(key="crm")
    assert (claim_all(), stats()["queues"]["default"]["runnable"]) == ([], 0)
    controls.resume(key="crm")
    controls.set_limit(key="crm", concurrency=4)
    assert (stats()["queues"]["default"]["runnable"], len(claim_all())) == (4, 4)


@pytest.mark.parametrize(
    ("name", "paused"),
    [(True, "acme/own"), ("crm", "crm"), ("api", "acme/api"), ("acme/api", "acme/api")],
)
def test_a_snooze_pauses_the_key_that_it_names(name, paused):
    Sync(pauses=name).enqueue()
    drain()
    assert Pause.objects.get().target == paused


def test_a_snooze_that_names_another_key_is_an_error():
    Sync(pauses="rm").enqueue()
    with pytest.raises(ValueError, match=r"whole_key is 'rm', but the job's keys are \['acme/own'"):
        drain()


def test_a_rates_window_can_have_a_count():
    add(Limit("a", rate="100/10h"), *range(200))
    starts = len(claim_all())
    for _ in range(20):
        KeyBucket.objects.update(spent_at=F("spent_at") - timedelta(minutes=30))
        starts += len(claim_all())
    assert 100 <= starts <= 110


class TestTokens:
    UNSTARTED = (UNSTARTED, Postponed(OOPS, timedelta(0), ""), Cancelled(has_started=False))

    @pytest.mark.parametrize("outcome", [*UNSTARTED, RELEASED], ids=repr)
    @pytest.mark.parametrize("gate", ["first", "further", "override", "queue"])
    def test_only_a_start_spends_one(self, gate, outcome):
        def claim():
            [lane] = surveys.survey(None, quarantined=False)
            lane.queue_rate = "1/h" if gate == "queue" else None
            return statements.claim([(lane, 2)], None, quarantined=False)

        add({"first": HOURLY, "further": [tenant("a"), HOURLY]}.get(gate, tenant("a")), 1, 2)
        if gate == "override":
            controls.set_limit(key="a", rate="1/h")
        assert finish(claim(), outcome) == 1
        KeyBucket.objects.update(spent_at=F("spent_at") - timedelta(seconds=5))
        assert len(claim()) == (outcome is not RELEASED)

    def test_what_time_has_made_up_for_is_not_given_back_too(self):
        add(HOURLY, 1, 2)
        late = claim_all()
        JobRecord.objects.update(started_at=F("started_at") - timedelta(hours=2))
        KeyBucket.objects.all().delete()
        assert labels_of(claim_all()) == ["2"]
        finish(late, UNSTARTED)
        assert claim_all() == []


def test_a_locked_job_keeps_no_other_from_a_shared_place(transactional_db):
    one = Limit("one", concurrency=1)
    enqueue_many([Note(label="locked")], limit=[tenant("a"), one])
    add([tenant("b"), one], "free")
    with Session() as other, other.transaction():
        other.run(lambda: JobRecord.objects.select_for_update().earliest("pk"))
        portions = [(lane, 1) for lane in surveys.survey(None, quarantined=False)]
        assert labels_of(statements.claim(portions, None, quarantined=False)) == ["free"]


def test_a_keys_jobs_start_oldest_first_whatever_their_further_limits():
    for label, further in enumerate([[CRM], [], [Limit("z")], [CRM], []]):
        add([tenant("a", 1), *further], label)
    drain()
    assert notes() == [*"01234"]


@pytest.mark.parametrize("limit", [Limit("crm", concurrency=1), Limit("crm", rate="1/h")])
def test_a_reserved_place_goes_to_its_job_or_to_a_higher_priority(limit):
    add([tenant("a"), limit], "older")
    holder = Note(label="holder").enqueue(limit=[tenant("b"), limit])
    reserving.store({"key:crm": holder.pk}, [])
    for priority, expected in [(0, "holder"), (1, "urgent")]:
        with transaction.atomic():
            add([tenant("0"), limit], "urgent", priority=priority)
            JobRecord.objects.filter(limit_key="b", priority__lt=priority).update(parked=True)
            assert labels_of(claim_all()) == [expected]
            transaction.set_rollback(True)
    holder.delete()
    assert labels_of(claim_all()) == ["older"]
