"""Groups inside groups: their end, blocks, cancels, failures and counts."""

import logging
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.db.models import ProtectedError
from django.test.utils import CaptureQueriesContext

from django_jobgroups import GroupClosed, Job, current_job
from django_jobgroups.models import JobGroup, JobRecord, LedgerEntry, Stage
from django_jobgroups.testing import drain
from tests.support.internals import ledger, prune_groups, settle, surveys
from tests.support.queue import callbacks, claim_members, counts, filled, finish, state
from tests.testapp.jobs import Fail, Noop, Note
from tests.testapp.models import Upload, note, notes


class Download(Job):
    label: str

    def perform(self):
        attach = Attach(label=self.label)
        with JobGroup.objects.open(parent=current_job().group, on_completion_job=attach) as child:
            child.enqueue_many(Note(label=f"thumbnail {self.label}") for _ in range(3))


class Attach(Note):
    def perform(self):
        ended = current_job().group
        note(f"attached {self.label} after {ended.state}")
        ended.parent.enqueue(Note(label=f"indexed {self.label}"))


def opened(name="root", **options):
    return JobGroup.objects.create(name=name, **callbacks(name), **options)


def test_a_root_ends_after_all_that_its_jobs_have_opened(caplog):
    caplog.set_level(logging.INFO)
    root = filled(Download(label="a"), Download(label="b"), name="root")
    drain()

    assert notes()[-1] == "root completed"
    assert notes("attached") == ["attached a after completed", "attached b after completed"]
    assert (len(notes("indexed")), counts(root)) == (2, (12, 12, 0, 0, 0))
    assert [counts(child) for child in root.children()] == [(3, 3, 0, 0, 0)] * 2
    assert [record.getMessage() for record in caplog.records] == [
        f"Group {root.pk} 'root' completed."
    ]


def test_counts_cover_descendants_before_and_after_settling():
    with transaction.atomic():
        root = opened()
        middle, other = opened("middle", parent=root), opened("other", parent=root)
        opened("leaf", parent=middle).enqueue_many([Noop()] * 200)
        other.enqueue(Noop())
    for _ in range(4):
        assert [group.progress().total for group in (root, middle, other)] == [201, 200, 1]
        settle(ledger.unsettled())


def test_a_tree_takes_one_turn():
    root = opened()
    for _ in range(5):
        filled(Note(label="tree"), parent=root)
    filled(Note(label="other"), Note(label="other"))
    assert len(surveys.survey(None, quarantined=False)) == 2
    drain()
    assert [label for label in notes() if " " not in label][:4] == ["tree", "other"] * 2


@pytest.mark.parametrize("stop", ["block", "cancel"])
@pytest.mark.parametrize("level", [0, 1])
def test_a_claim_heeds_an_ancestor_before_any_settling(stop, level):
    root = opened()
    middle = opened("middle", parent=root)
    filled(Noop(), parent=middle)
    with transaction.atomic():
        getattr([root, middle][level], stop)()
        assert claim_members(root) == []


def test_a_childs_own_block_outlasts_its_parents():
    root = opened()
    own = filled(Note(label="own"), name="own", parent=root, blocked=True)
    filled(Note(label="free"), name="free", parent=root)
    root.block()
    empty = filled(name="empty", parent=root)
    assert (drain(), state(empty)) == (0, "active")
    assert set(JobRecord.objects.values_list("state", flat=True)) == {"held"}
    root.unblock()
    drain()
    assert sorted(notes()) == ["empty completed", "free", "free completed"]
    own.unblock()
    drain()
    assert notes("own") == ["own", "own completed"]


@pytest.mark.parametrize("options", [{}, {"blocked": True}, {"max_concurrency": 1}])
def test_a_cancel_runs_each_cancellation_job_from_the_leaves_up(options):
    root = opened(**options)
    middle = opened("middle", parent=root, **options)
    leaf = filled(Noop(), name="leaf", parent=middle)
    root.enqueue(Noop())
    root.cancel()
    with pytest.raises(GroupClosed):
        leaf.enqueue(Noop())
    drain()
    assert notes() == ["leaf cancelled", "middle cancelled", "root cancelled"]
    assert counts(root) == (4, 2, 0, 2, 0)


def test_what_a_cancellation_job_adds_to_a_cancelled_parent_is_discarded():
    root = opened()
    JobGroup.objects.create(parent=root, on_cancellation_job=Attach(label="a"))
    root.cancel()
    drain()
    assert (notes(), counts(root)) == (
        ["attached a after cancelled", "root cancelled"],
        (2, 1, 0, 1, 0),
    )


def test_a_cancellation_job_waits_while_an_ancestor_is_blocked():
    root = opened(blocked=True)
    middle = opened("middle", parent=root)
    opened("leaf", parent=middle)
    middle.cancel()
    assert drain() == 0
    root.unblock()
    drain()
    assert notes() == ["leaf cancelled", "middle cancelled"]


@pytest.mark.parametrize(
    ("child_policy", "states"),
    [
        ("hold", {"hold": "active", "cancel": "cancelled", "continue": "active"}),
        ("cancel", {"hold": "active", "cancel": "cancelled", "continue": "completed"}),
        ("continue", {"hold": "completed", "cancel": "completed", "continue": "completed"}),
        (None, {"hold": "active", "cancel": "cancelled", "continue": "completed"}),
    ],
)
def test_a_failure_counts_for_the_ancestors(child_policy, states):
    for policy, expected in states.items():
        own = {"failure_policy": child_policy} if child_policy else {}
        with (
            JobGroup.objects.open(failure_policy=policy) as root,
            JobGroup.objects.open(parent=root) as middle,
        ):
            filled(Fail(), parent=middle, **own)
        drain(raise_errors=False)
        assert (state(root), root.failures().count(), root.progress().failed) == (expected, 1, 1)


@pytest.mark.parametrize("policy", ["hold", "cancel"])
@pytest.mark.parametrize("remedy", ["retry_failed", "discard_failed"])
def test_a_root_mends_its_descendants_failures(policy, remedy):
    with JobGroup.objects.open(**callbacks("root")) as root:
        filled(Fail(), parent=root, failure_policy=policy)
    drain(raise_errors=False)
    note("mended")
    assert not isinstance(getattr(root, remedy)(), JobGroup)
    drain()
    assert notes()[-1] == "root completed"
    assert (notes("fail"), root.progress().pending) == (["fail"] * (remedy == "retry_failed"), 0)


def test_the_failures_of_an_ended_tree_move_to_one_new_root():
    with JobGroup.objects.open(name="root", failure_policy="continue") as root:
        for _ in range(2):
            JobGroup.objects.create(parent=root).enqueue(Fail())
        for child in root.children():
            child.mark_queueing_complete()
    drain(raise_errors=False)
    note("mended")
    successor = root.retry_failed()
    drain()
    assert (successor.name, successor.parent, successor.predecessor) == ("root", None, root)
    assert (counts(root), counts(successor)) == ((2, 0, 0, 2, 0), (2, 2, 0, 0, 0))


def test_a_child_that_is_cancelled_by_hand_is_no_failure():
    with JobGroup.objects.open(failure_policy="cancel") as root:
        child = filled(Noop(), parent=root)
    child.cancel()
    drain()
    assert (state(root), counts(root)) == ("completed", (2, 1, 0, 1, 0))


def test_descendants_wait_for_an_ancestors_earlier_stage():
    earlier = opened("earlier")
    with JobGroup.objects.open(after=[earlier]) as root:
        filled(Note(label="inner"), parent=root)
    assert drain() == 0
    earlier.mark_queueing_complete()
    drain()
    assert (state(root), notes("inner")) == ("completed", ["inner"])


def test_a_wait_that_could_never_end_is_refused():
    root, other = opened(), opened("other")
    middle = opened("middle", parent=root)
    later = opened("later", after=[root])
    inside_later = opened("inside", parent=later)
    opened("crossing", parent=other, after=[middle])
    before = JobGroup.objects.count()
    for earlier in (middle, root, later, inside_later, other):
        with pytest.raises(ValueError, match=f"cannot come after group {earlier.pk}"):
            opened(parent=middle, after=[earlier])
    assert JobGroup.objects.count() == before
    assert opened(parent=root, after=[middle, opened("unrelated")]).waiting


def test_bad_parents_are_named_and_nothing_is_written():
    deep = JobGroup.objects.create()
    for _ in range(32):
        deep = JobGroup.objects.create(parent=deep)
    cases = [
        (filled(), GroupClosed, "is completed and takes no more children"),
        (filled(Noop()), GroupClosed, "is marked queueing complete"),
        (JobGroup(name="new"), ValueError, "The parent 'new' is not saved"),
        (deep, ValueError, "is too deep"),
        (deep.pk, TypeError, "The parent must be a group"),
    ]
    before = JobGroup.objects.count(), LedgerEntry.objects.count()
    for parent, kind, message in cases:
        with pytest.raises(kind, match=message):
            opened(parent=parent)
    assert (JobGroup.objects.count(), LedgerEntry.objects.count()) == before


class AddTo(Job):
    target: JobGroup

    def perform(self):
        filled(parent=self.target, name="added")


def test_a_running_descendant_may_add_to_a_closed_ancestor_but_not_to_a_sibling():
    with JobGroup.objects.open() as root:
        sibling = filled(Noop(), parent=root, blocked=True)
        filled(AddTo(target=root), AddTo(target=sibling), parent=root)
    with pytest.raises(GroupClosed, match=f"Group {sibling.pk} is marked"):
        drain()
    assert JobGroup.objects.get(name="added").parent == root


def test_a_tree_is_deleted_and_pruned_as_one(settings):
    settings.JOBGROUPS = {"KEEP_FINISHED": timedelta(0)}
    with JobGroup.objects.open() as root:
        first, second = filled(Noop(), parent=root), filled(parent=root, blocked=True)
    drain()
    list(prune_groups())
    with pytest.raises(ProtectedError, match="delete the root"):
        first.delete()
    second.unblock()
    drain()
    upload = Upload.objects.create(cascade=first)
    list(prune_groups())
    assert JobGroup.objects.count() == 3
    upload.delete()
    list(prune_groups())
    assert (JobGroup.objects.count(), LedgerEntry.objects.count()) == (0, 0)

    with JobGroup.objects.open(failure_policy="continue") as root:
        JobGroup.objects.create(parent=root, on_completion_job=Fail()).mark_queueing_complete()
    drain(raise_errors=False)
    assert root.delete()[1]["django_jobgroups.JobGroup"] == 2
    assert not JobRecord.objects.exists()


def test_opening_a_small_group_takes_five_queries():
    parent = opened()
    with CaptureQueriesContext(connection) as queries:
        filled(Noop(), Noop(), Noop(), parent=parent)
    assert len(queries) <= 5


def test_a_group_does_not_end_while_it_is_being_opened():
    with JobGroup.objects.open() as group:
        group.enqueue(Noop())
        drain()
        group.enqueue(Noop())
        assert group.mark_queueing_complete()
        with pytest.raises(GroupClosed):
            group.enqueue(Noop())
    drain()
    assert counts(group) == (2, 2, 0, 0, 0)


def test_a_stage_opens_although_no_end_has_marked_its_links():
    earlier = [filled(Noop()) for _ in range(3)]
    later = filled(after=earlier)
    for group in earlier:
        finish(claim_members(group))
    settle(group.pk for group in earlier)
    Stage.objects.update(state="awaited")  # As after ends by 0.1.0's workers.
    settle([later.pk])
    assert state(later) == "completed"


class Square(Job):
    number: int

    class Meta:
        keep_result = True

    def perform(self):
        return self.number**2


def test_results_can_come_with_their_jobs():
    group = filled(Square(number=2), Fail(), Square(number=3))
    drain(raise_errors=False)
    assert list(group.results(with_jobs=True)) == [(Square(number=2), 4), (Square(number=3), 9)]
