"""Real concurrent transactions, held open at the moments where a race could strand a group."""

from datetime import timedelta

import pytest
from django.db import OperationalError, connection

from django_jobgroups import GroupClosed
from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.testing import drain
from tests.support.internals import Errored, settle, settling
from tests.support.queue import (
    FAILED,
    OOPS,
    RELEASED,
    callbacks,
    claim_members,
    counts,
    filled,
    finish,
    state,
)
from tests.support.transactions import Session, wait_until_someone_waits_for_a_lock
from tests.support.waiting import eventually
from tests.testapp.jobs import Gate, Noop, Note, open_gate
from tests.testapp.models import notes


@pytest.fixture
def one():
    with Session() as session:
        yield session


@pytest.fixture
def other():
    with Session() as session:
        yield session


@pytest.fixture
def just_before_the_end(monkeypatch):
    """Run a function once, after settle has found a group finished but before it locks it."""

    def arrange(function):
        def interrupt(*args):
            monkeypatch.undo()
            function()
            settling._end(*args)

        monkeypatch.setattr(settling, "_end", interrupt)

    return arrange


def test_two_last_members_finish_together(one, other):
    group = filled(Noop(), Noop())
    first, second = claim_members(group)
    with one.transaction(), other.transaction():
        one.run(finish, [first])
        other.run(finish, [second])
        settle([group.pk])
        assert state(group) == "active"
    for future in [session.start(settle, [group.pk]) for session in (one, other)]:
        future.result()
    drain()
    assert notes() == ["group completed"]


def test_two_members_fail_together(one, other):
    group = filled(Noop(), Noop(), failure_policy="cancel")
    first, second = claim_members(group)
    with other.transaction():
        other.run(finish, [second], FAILED)
        one.run(finish, [first], FAILED)
        settle([group.pk])
        assert state(group) == "cancelling"
    drain()
    assert (notes(), counts(group)) == (["group cancelled"], (2, 0, 2, 0, 0))


@pytest.mark.parametrize(("policy", "outcome"), [("hold", "active"), ("cancel", "cancelled")])
def test_a_member_fails_as_the_group_settles(one, monkeypatch, policy, outcome):
    group = filled(Noop(), failure_policy=policy)
    [last] = claim_members(group)

    def fail_first(*args):
        monkeypatch.undo()
        one.run(finish, [last], FAILED)
        settling._take_steps(*args)

    monkeypatch.setattr(settling, "_take_steps", fail_first)
    settle([group.pk])
    assert state(group) == "active"
    drain()
    assert state(group) == outcome


@pytest.mark.parametrize("commit", [True, False])
def test_an_uncommitted_enqueue_holds_the_end_back(one, commit):
    group = JobGroup.objects.create(**callbacks())
    with one.transaction(commit=commit):
        one.run(group.enqueue, Note(label="member"))
        group.mark_queueing_complete()
        assert (drain(), state(group)) == (0, "active")
    drain()
    assert notes() == ["member"] * commit + ["group completed"]


def test_an_enqueue_that_commits_just_before_the_end_is_seen(one, just_before_the_end):
    group = JobGroup.objects.create(**callbacks())
    transaction = one.transaction()
    transaction.__enter__()
    one.run(group.enqueue, Note(label="member"))
    just_before_the_end(lambda: transaction.__exit__(None, None, None))
    group.mark_queueing_complete()
    assert state(group) == "active"
    drain()
    assert notes() == ["member", "group completed"]


def test_an_enqueue_that_waits_for_the_end_is_refused(one, other):
    group = JobGroup.objects.create()
    with one.transaction():
        one.run(group.mark_queueing_complete)
        one.run(settle, [group.pk])
        racing = other.start(group.enqueue, Noop())
        wait_until_someone_waits_for_a_lock()
    assert isinstance(racing.exception(), GroupClosed)
    assert not JobRecord.objects.exists()


def test_an_old_snapshot_cannot_add_to_an_ended_group(one):
    group = JobGroup.objects.create()
    with one.transaction(commit=False):
        one.run(
            lambda: connection.cursor().execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        )
        one.run(JobGroup.objects.count)
        group.mark_queueing_complete()
        with pytest.raises(OperationalError, match="could not serialize"):
            one.run(group.enqueue, Noop())


def test_an_enqueue_races_an_unblock(one):
    group = JobGroup.objects.create(blocked=True)
    with one.transaction():
        assert one.run(group.enqueue, Note(label="member")).state == "held"
        group.unblock()
    drain()
    assert notes() == ["member"]


def test_an_enqueue_races_a_block(one):
    group = JobGroup.objects.create()
    with one.transaction():
        assert one.run(group.enqueue, Noop()).state == "ready"
        group.block()
    assert claim_members(group) == []
    drain()
    assert JobRecord.objects.get().state == "held"


def test_an_enqueue_races_a_cancel(one):
    group = JobGroup.objects.create(**callbacks())
    with one.transaction():
        one.run(group.enqueue_many, [Note(label="member")])
        group.cancel()
        assert group.state == "cancelling"
    drain()
    assert (notes(), counts(group)) == (["group cancelled"], (1, 0, 0, 1, 0))


@pytest.mark.parametrize("delay", [timedelta(0), timedelta(hours=1)])
def test_a_cancel_as_a_member_goes_to_retry(one, delay):
    group = filled(Note(label="member"))
    [claim] = claim_members(group)
    with one.transaction():
        one.run(finish, [claim], Errored(OOPS, delay))
        group.cancel()
    drain()
    assert (notes(), counts(group)) == (["group cancelled"], (1, 0, 0, 1, 0))


def test_a_member_that_was_locked_during_an_unblock_is_released_later(one):
    group = filled(Note(label="member"), blocked=True)
    with one.transaction(commit=False):
        one.run(JobRecord.objects.get().delete)
        group.unblock()
    drain()
    assert notes() == ["member", "group completed"]


def test_a_stale_claim_changes_nothing():
    group = filled(Noop(), Noop())
    stale = claim_members(group)
    finish(stale, RELEASED)
    current = claim_members(group)
    assert finish(stale) == finish(stale[:1]) == 0
    finish([stale[0]], FAILED)
    finish(stale, RELEASED)
    assert finish([stale[0], current[1]]) == 1
    assert JobRecord.objects.values_list("pk", "state").get() == (current[0].id, "running")


def test_real_workers_end_groups_once_when_their_last_members_finish_together(jobworker):
    for number in range(8):
        then = "fail" if number % 2 else "succeed"
        filled(*[Gate(then=then)] * 2, name=f"group {number}", failure_policy="cancel")
    workers = [jobworker("--burst", "--threads", 8) for _ in range(2)]
    eventually(lambda: len(notes("entered")) == 16)
    open_gate()
    assert [worker.wait() for worker in workers] == [0, 0]
    ends = [f"group {n} {'cancelled' if n % 2 else 'completed'}" for n in range(8)]
    assert sorted(notes("group")) == ends
