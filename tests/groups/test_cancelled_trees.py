"""Corners of cancelling a tree that random operations seldom reach."""

from django_jobgroups import Job, current_job
from django_jobgroups.models import JobGroup
from django_jobgroups.testing import drain
from tests.support.internals import Cancelled, nesting, settle
from tests.support.queue import FAILED, claim_members, filled, finish, state
from tests.support.transactions import Session
from tests.testapp.jobs import Noop, Note
from tests.testapp.models import note, notes


def test_a_cancelled_successor_that_holds_a_cancellation_job_ends():
    with JobGroup.objects.open() as root:
        filled(Noop(), parent=root)
    root.cancel()
    finish(claim_members(root), FAILED)
    drain()
    successor = root.retry_failed()

    successor.cancel()

    assert drain() == 1
    assert state(successor) == "cancelled"


def test_a_child_does_not_complete_on_a_job_that_a_cancel_above_has_just_stopped(monkeypatch):
    with JobGroup.objects.open() as root:
        child = filled(Noop(), name="child", parent=root)
    later = filled(Noop(), name="later", after=[child])
    claims = claim_members(root)

    def cancel_after_the_look(group_ids):
        monkeypatch.undo()
        nesting.follow_ancestors(group_ids)
        with Session() as other:
            other.run(lambda: root.cancel(interrupt=True))
            other.run(lambda: finish(claims, Cancelled()))

    monkeypatch.setattr(nesting, "follow_ancestors", cancel_after_the_look)
    settle([child.pk])
    drain()

    assert [state(group) for group in (root, child, later)] == ["cancelled"] * 3
    assert sorted(notes()) == ["child cancelled", "later cancelled"]


class OpenAnother(Job):
    def perform(self):
        with JobGroup.objects.open(parent=current_job().group.parent) as another:
            another.enqueue(Note(label="discarded"))
            another.enqueue_many(Note(label="discarded") for _ in range(200))
        note("opened")


def test_a_cancellation_job_that_opens_a_group_does_not_hold_up_the_cancel(db):
    with JobGroup.objects.open() as root:
        JobGroup.objects.create(parent=root, on_cancellation_job=OpenAnother())
    root.cancel()
    drain()
    root.refresh_from_db()
    assert (root.state, notes()) == ("cancelled", ["opened"])
    assert root.progress().cancelled == 201
