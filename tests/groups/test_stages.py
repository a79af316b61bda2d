import pytest
from django.db import connection, transaction
from django.db.models.functions import Now
from django.test.utils import CaptureQueriesContext

from django_jobgroups import GroupClosed
from django_jobgroups.models import JobGroup
from django_jobgroups.testing import drain
from tests.groups.test_lifecycle import FanOut
from tests.support.internals import ledger, settle, settler
from tests.support.queue import counts, filled, state
from tests.support.transactions import Session
from tests.testapp.jobs import Fail, Noop, Note
from tests.testapp.models import note, notes


def stage(name, *after, **options):
    return filled(Note(label=f"ran {name}"), name=name, after=after, **options)


def diamond(**options):
    top = stage("top", **options)
    left, right = stage("left", top), stage("right", top, blocked=True)
    return top, left, right, stage("bottom", left, right)


def test_workers_go_on_where_a_caller_has_run_out_of_time(monkeypatch):
    top, *_, bottom = diamond()
    monkeypatch.setattr(settler, "CALLER_SECONDS", 0)
    top.cancel()
    assert (state(top), state(bottom)) == ("cancelling", "active")
    drain()
    assert (state(top), state(bottom)) == ("cancelled", "cancelled")


def test_a_stage_waits_for_all_before_it_whatever_unblock_is_told():
    _, left, right, bottom = diamond()
    bottom.unblock()
    drain()
    assert notes("ran") == ["ran top", "ran left"]
    right.unblock()
    drain()
    assert notes("ran")[2:] == ["ran right", "ran bottom"]
    assert set(bottom.earlier_stages()) == {left, right}
    assert list(left.later_stages()) == [bottom]


def test_an_empty_stage_waits_too():
    later = filled(after=[stage("earlier")])
    assert state(later) == "active"
    drain()
    assert state(later) == "completed"


def test_a_cancel_reaches_all_later_stages_with_their_reasons():
    top, left, right, bottom = diamond()
    top.cancel("By hand")
    drain()
    assert sorted(notes()) == [f"{name} cancelled" for name in ("bottom", "left", "right", "top")]
    reasons = dict(JobGroup.objects.values_list("pk", "cancel_reason"))
    assert reasons[left.pk] == reasons[right.pk] == f"Earlier stage {top.pk} (top) was cancelled."
    assert reasons[bottom.pk] == f"Earlier stage {left.pk} (left) was cancelled."


def test_an_earlier_stage_may_have_ended_already():
    completed, cancelled = filled(name="a"), stage("b")
    cancelled.cancel()
    stage("after completed", completed)
    assert state(stage("after cancelled", completed, cancelled)) == "cancelled"
    drain()
    assert notes("ran") == ["ran after completed"]


def test_an_earlier_stage_may_end_while_the_later_is_uncommitted():
    earlier = stage("earlier")
    with Session() as app, app.transaction():
        app.run(stage, "later", earlier)
        drain()
        assert state(earlier) == "completed"
    drain()
    assert notes("ran") == ["ran earlier", "ran later"]


def test_a_stage_looks_again_if_an_earlier_one_is_being_ended():
    earlier = JobGroup.objects.create()
    later = stage("later", earlier)
    with Session() as worker, worker.transaction():
        # An end whose look for later stages came too early to see this one.
        worker.run(
            JobGroup.objects.filter(pk=earlier.pk).update, state="completed", finished_at=Now()
        )
        ledger.touch([later.pk])
        assert settle([later.pk]).contended == {later.pk}
    drain()
    assert notes("ran") == ["ran later"]


def test_a_first_job_may_fill_any_later_stage_but_no_earlier_one():
    with transaction.atomic():
        first = JobGroup.objects.create()
        second = filled(name="second", after=[first])
        third = filled(FanOut(target=second), name="third", after=[second])
        first.enqueue_many([FanOut(target=third), FanOut(target=second)])
        first.mark_queueing_complete()
    with pytest.raises(GroupClosed):
        drain()
    drain()
    assert (counts(second), counts(third)) == ((2, 2, 0, 0, 0), (3, 2, 1, 0, 0))


def test_a_held_failure_stops_the_pipeline_and_a_retry_resumes_it():
    first = filled(Note(label="ran once"), Fail(label="ran again"), name="first")
    stage("second", first)
    drain(raise_errors=False)
    assert notes("ran") == ["ran once"]
    note("mended")
    first.retry_failed()
    drain()
    assert notes("ran") == ["ran once", "ran again", "ran second"]


@pytest.mark.slow
def test_a_chain_of_a_thousand_stages_completes_up_to_a_cancel_that_takes_the_rest(jobworker):
    with transaction.atomic():
        chain = []
        for number in range(1000):
            with JobGroup.objects.open(after=chain[-1:], failure_policy="cancel") as group:
                chain.append(group)
                if number % 10 == 0:
                    group.enqueue(Fail() if number == 500 else Note(label=str(number)))
    assert jobworker("--burst").wait() == 0
    assert notes() == [str(number) for number in range(0, 500, 10)]
    states = JobGroup.objects.order_by("pk").values_list("state", flat=True)
    assert list(states) == ["completed"] * 500 + ["cancelled"] * 500


def test_bad_earlier_stages_are_named():
    pruned = JobGroup.objects.create()
    pruned.cancel()
    JobGroup.objects.all().delete()
    for after, message in [
        ([pruned], f"The earlier stage {pruned.pk} no longer exists"),
        ([JobGroup(name="new")], "The earlier stage 'new' is not saved"),
        ([Noop()], "The earlier stage must be a group"),
        (pruned, "after must be a list of groups"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            JobGroup.objects.create(after=after)
    assert not JobGroup.objects.exists()


def test_opening_a_stage_settles_and_refreshes_it_once():
    earlier = JobGroup.objects.create()
    with CaptureQueriesContext(connection) as queries, JobGroup.objects.open(after=[earlier]):
        pass
    statements = [query["sql"] for query in queries]
    assert sum("FOR NO KEY UPDATE" in sql for sql in statements) == 1
    assert sum(sql.startswith('SELECT "jobgroups_group"."id", ') for sql in statements) == 1
