"""Real concurrent transactions at the moments where a tree could end early, twice or never."""

# ruff: noqa: F811

import pytest

from django_jobgroups import GroupClosed
from django_jobgroups.models import JobGroup
from django_jobgroups.testing import drain
from tests.groups.test_nesting import opened
from tests.groups.test_races import one, other  # noqa: F401
from tests.support.internals import settle, settling
from tests.support.queue import FAILED, claim_members, counts, filled, finish, state
from tests.support.transactions import wait_until_someone_waits_for_a_lock
from tests.testapp.jobs import Noop, Note
from tests.testapp.models import notes


def child_of(parent, **options):
    return filled(Note(label="member"), name="child", parent=parent, **options)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("block", []),
        ("cancel", ["child cancelled", "root cancelled"]),
        ("mark_queueing_complete", ["member", "child completed", "root completed"]),
    ],
)
def test_a_child_is_created_as_its_parent_changes(one, change, expected):
    root = opened()
    with one.transaction():
        one.run(child_of, root)
        getattr(root, change)()
        assert (drain(), root.finished_at) == (0, None)
    drain()
    assert notes() == expected


def test_a_child_is_created_as_its_parent_is_unblocked(one):
    root = opened(blocked=True)
    with one.transaction():
        one.run(child_of, root)
        root.unblock()
    drain()
    assert notes() == ["member", "child completed"]


def test_a_child_that_waits_for_its_parents_end_is_refused(one, other):
    root = opened()
    with one.transaction():
        one.run(root.cancel)
        one.run(settle, [root.pk])
        creation = other.start(child_of, root)
        wait_until_someone_waits_for_a_lock()
    with pytest.raises(GroupClosed, match="is cancelled"):
        creation.result()


def test_two_last_children_end_together(one, other):
    with JobGroup.objects.open(on_completion_job=Note(label="root")) as root:
        children = [JobGroup.objects.create(parent=root) for _ in range(2)]
    with one.transaction(), other.transaction():
        for session, child in zip((one, other), children, strict=True):
            session.run(child.mark_queueing_complete)
            session.run(settle, [child.pk, root.pk])
        assert state(root) == "active"
    drain()
    assert notes() == ["root"]


def test_a_job_fails_just_before_its_cancelled_group_ends(one, monkeypatch):
    with JobGroup.objects.open() as root:
        child = filled(Noop(), parent=root)
    [claim] = claim_members(root)
    child.cancel()

    def fail_first(*args):
        monkeypatch.undo()
        one.run(finish, [claim], FAILED)
        settling._take_steps(*args)

    monkeypatch.setattr(settling, "_take_steps", fail_first)
    settle([child.pk])
    drain()
    assert (state(child), state(root)) == ("cancelled", "active")


def test_two_children_cannot_close_a_circle_together(one, other):
    left, right = opened("left"), opened("right")
    with one.transaction():
        one.run(child_of, left, after=[right])
        second = other.start(child_of, right, after=[left])
        wait_until_someone_waits_for_a_lock()
    with pytest.raises(ValueError, match="wait for ever"):
        second.result()


def test_a_success_that_comes_before_a_cancel_stands(one, other):
    group = filled(Noop())
    record, [claim] = group.members().get(), claim_members(group)
    with one.transaction():
        one.run(finish, [claim])
        cancel = other.start(record.cancel)
        wait_until_someone_waits_for_a_lock()
    assert (cancel.result(), counts(group)) == (False, (1, 1, 0, 0, 0))


def test_an_error_that_comes_after_a_cancel_is_not_kept(one):
    group = filled(Noop())
    record, [claim] = group.members().get(), claim_members(group)
    with one.transaction():
        assert one.run(record.cancel)
        assert finish([claim], FAILED) == 0
    assert (finish([claim], FAILED), counts(group)) == (1, (1, 0, 0, 1, 0))
