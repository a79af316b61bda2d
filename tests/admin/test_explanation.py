from datetime import timedelta

import pytest
from django.db import transaction

from django_jobgroups.models import JobGroup
from tests.admin.scenes import Raise, drained, group_of, noops, register_worker, start_jobs
from tests.support.internals import explain, inspection, snapshots
from tests.testapp.jobs import Noop

pytestmark = pytest.mark.django_db(transaction=True)


def why(group):
    [snapshot] = snapshots(JobGroup.objects.filter(pk=group.pk))
    return explain(snapshot)


def test_what_keeps_a_group_from_finishing():
    register_worker()
    held, categories = drained(*[Raise()] * 3), drained(name="Categories")
    blocked = group_of(*noops(1), blocked=True)

    assert why(held) == "Not finished: 3 failed jobs hold it."
    assert why(blocked) == "Not finished: it is blocked."
    assert (
        why(group_of(after=[categories, blocked]))
        == f"Not finished: it waits for Products #{blocked.pk}."
    )
    assert why(JobGroup.objects.create()) == "Not finished: queueing is not complete."
    assert why(group_of(*noops(2), run_after=timedelta(hours=3))) == (
        "Not finished: 2 jobs are scheduled, the next to run in 3 h."
    )


def test_several_reasons_make_one_sentence():
    earlier = [group_of(name=name, blocked=True) for name in "ABCDE"]
    names = ", ".join(f"{group.name} #{group.pk}" for group in earlier[:3])
    assert why(JobGroup.objects.create(blocked=True, after=earlier)) == (
        f"Not finished: it is blocked; it waits for {names} and 2 more; queueing is not complete."
    )


def test_an_unserved_queue_is_found_behind_other_members(monkeypatch):
    monkeypatch.setattr(inspection, "MEMBERS_LOOKED_AT", 2)
    register_worker("default")
    register_worker("imports", alive=False)
    Noop().enqueue(queue="of another")
    with JobGroup.objects.open() as group:
        group.enqueue_many(noops(5))
        group.enqueue(Noop(), queue="imports", priority=-7)

    assert why(group) == "Not finished: no live worker serves the queue imports."
    register_worker()
    assert why(group) == "Not finished: 6 jobs are left, 0 running."


def test_a_limit_and_a_cancel_wait_for_running_jobs():
    group = group_of(*noops(5), max_concurrency=2)
    start_jobs(5, register_worker())
    assert why(group) == "Not finished: 5 jobs are left, 2 running, which is its limit."
    group.cancel()
    assert why(group) == "Not finished: it is being cancelled; 2 jobs are still running."


def test_how_a_group_ended():
    cancelled = group_of(blocked=True)
    cancelled.cancel("Wrong file")
    assert why(cancelled) == "Cancelled: Wrong file"
    assert why(drained()) == "Completed."
    assert why(drained(Raise(), failure_policy="continue")) == "Completed with 1 failed job."


def test_an_unblock_that_has_not_reached_a_child_yet():
    register_worker()
    with JobGroup.objects.open(blocked=True) as root:
        child = group_of(Noop(), parent=root)
    with transaction.atomic():  # Settling waits for the commit.
        root.unblock()
        assert why(child) == "Not finished: a worker has yet to release its jobs."
        assert why(root).endswith(": a worker has yet to release its jobs).")
