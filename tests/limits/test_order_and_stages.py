"""Ordered keys beside stages, replacements and failures: no wait is endless, and none is hidden."""

from datetime import timedelta

import pytest
from django.db import OperationalError, connection, transaction

from django_jobgroups import Job, Limit
from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.testing import drain
from tests.limits.shortcuts import ORDERED, add
from tests.support.internals import explain, having_status, snapshots
from tests.support.queue import filled, state
from tests.support.transactions import Session
from tests.testapp.jobs import Fail, Noop, Note
from tests.testapp.models import notes

pytestmark = pytest.mark.usefixtures("transactional_db")

OTHER = Limit("b", ordered=True)


def stages(count, **options):
    groups = []
    for _ in range(count):
        groups.append(JobGroup.objects.create(after=groups[-1:], **options))
    return groups


def put(group, *labels, limit=ORDERED):
    group.enqueue_many([Note(label=label) for label in labels], limit=limit)


class Fill(Job):
    into: JobGroup

    def perform(self):
        put(self.into, "2a", "2b")


@pytest.fixture(params=["drain", "worker"])
def run_all(request, jobworker):
    def run_all():
        for group in JobGroup.objects.all():
            group.mark_queueing_complete()
        drain() if request.param == "drain" else jobworker("--burst").wait()
        assert {state(group) for group in JobGroup.objects.all()} == {"completed"}
        return " ".join(notes())

    return run_all


class TestADeadlockIsBroken:
    def test_in_a_pipeline_that_a_job_fills(self, run_all):
        first, second, third = stages(3)
        put(third, "3a", "3b")
        first.enqueue(Fill(into=second))
        assert run_all() == "2a 2b 3a 3b"

    def test_between_nested_stages_that_are_filled_backwards(self, run_all):
        for number, stage in reversed([*enumerate(stages(3, parent=JobGroup.objects.create()))]):
            put(
                JobGroup.objects.create(parent=stage, max_concurrency=1), f"{number}a", f"{number}b"
            )
        assert run_all() == "0a 0b 1a 1b 2a 2b"

    def test_that_a_callback_job_closes(self, run_all):
        first, second = stages(2)
        put(second, "later")
        options = {"on_completion_job_options": {"limit": ORDERED}}
        JobGroup.objects.create(parent=first, on_completion_job=Note(label="callback"), **options)
        assert run_all() == "callback later"

    def test_that_two_pipelines_and_two_keys_form(self, run_all):
        (a1, a2), (b1, b2) = stages(2), stages(2)
        put(a2, "a2"), put(b2, "b2", limit=OTHER), put(a1, "a1", limit=OTHER), put(b1, "b1")
        place = run_all().index
        assert (place("a1") < place("a2"), place("b1") < place("b2")) == (True, True)


def test_a_stage_keeps_its_place_in_the_order_if_that_is_no_deadlock():
    first, second = stages(2)
    put(first, "1"), put(second, "2"), add(ORDERED, "outside")
    drain()
    assert notes() == ["1"]
    first.mark_queueing_complete()
    drain()
    assert notes() == ["1", "2", "outside"]


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_a_circle_of_stages_is_refused_under_an_old_snapshot(level):
    one, other = JobGroup.objects.create(), JobGroup.objects.create()
    with Session() as session, transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(f"SET TRANSACTION ISOLATION LEVEL {level}; SELECT 1")
        session.run(JobGroup.objects.create, parent=one, after=[other])
        with pytest.raises(OperationalError, match="could not serialize"):
            JobGroup.objects.create(parent=other, after=[one])


class TestReplacing:
    def save(self, label, **options):
        options = {"limit": ORDERED, **options}
        return Note(label=label).enqueue(unique_key="doc", replace=True, **options)

    @pytest.mark.parametrize("first_limit", [ORDERED, OTHER, None])
    def test_it_goes_behind_what_has_come_in_between(self, first_limit):
        self.save("v1", limit=first_limit)
        add(ORDERED, "delete")
        assert self.save("v2").pk == self.save("v3").pk
        drain()
        assert notes() == ["delete", "v3"]

    def test_it_applies_every_option(self):
        old = self.save("v1", expires_after=timedelta(1))
        new = self.save("v2", queue="other", priority=7, limit=[OTHER, Limit("c")])
        stored = JobRecord.objects.get()
        assert (new.pk, stored.queue, stored.priority) == (old.pk, "other", 7)
        assert (stored.limit_key, stored.expires_at) == ("b", None)
        assert '"c"' in stored.further_limits


@pytest.mark.parametrize("policy", ["hold", "cancel", "continue"])
def test_a_group_behind_a_failed_job_is_held_by_failures(policy):
    with JobGroup.objects.open(failure_policy=policy) as first:
        failed = first.enqueue(Fail(), limit=ORDERED)
    with JobGroup.objects.open() as root, JobGroup.objects.open(parent=root) as behind:
        behind.enqueue_many([Noop()] * 1500, limit=ORDERED)
    drain(raise_errors=False)
    busy = filled(Noop())
    JobRecord.objects.filter(pk=behind.members().latest("pk").pk).update(group=busy)

    held = JobGroup.objects.filter(having_status("held")).exclude(pk=first.pk).order_by("pk")
    assert [*held] == [root, behind]
    for snapshot in snapshots(held):
        assert snapshot.status == "held"
        assert f"waits for {failed}, which is failed" in explain(snapshot)
