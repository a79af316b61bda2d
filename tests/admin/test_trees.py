"""Trees and running jobs, in the admin and on the command line."""

import json

import pytest

from django_jobgroups.models import JobGroup, JobRecord, ProgressReport
from django_jobgroups.testing import drain
from tests.admin.pages import GROUPS, JOBS, url_of
from tests.admin.scenes import Raise, noops, register_worker
from tests.management.test_command import failure_of, run, words
from tests.support.queue import claim_members, filled


@pytest.fixture
def tree(transactional_db):
    register_worker()
    with JobGroup.objects.open(name="Import") as root:
        with JobGroup.objects.open(name="Images", parent=root) as images:
            leaf = filled(Raise(), name="Thumbnails", parent=images)
        filled(*noops(2), name="Index", parent=root, after=[images])
    drain(raise_errors=False)
    return root, images, leaf


def test_lists_show_roots_unless_asked(visit, tree):
    root, images, leaf = tree
    assert visit(GROUPS).rows == [root.pk]
    assert visit(f"{GROUPS}?q=Thumb").rows == [leaf.pk]
    assert len(visit(f"{GROUPS}?level=any").rows) == 4

    def listed(*options):
        return [group["id"] for group in json.loads(run("list", "--json", *options))]

    assert (listed(), listed("--parent", images.pk)) == ([root.pk], [leaf.pk])
    assert listed("--all", "--before", leaf.pk) == [images.pk, root.pk]


def test_a_wait_is_explained_by_the_descendant_that_causes_it(visit, tree):
    root, images, leaf = tree
    cause = f"Thumbnails #{leaf.pk}, for one: 1 failed job holds it"
    assert cause in visit(url_of(root)).text
    assert cause in words("show", root.pk)
    assert failure_of("watch", root.pk)[0] == 4
    assert len(visit(f"{JOBS}?group={root.pk}&state=failed").rows) == 1

    root.block()
    text = visit(url_of(leaf)).text
    assert f"Inside Import #{root.pk} › Images #{images.pk}" in text  # noqa: RUF001
    assert f"it is inside Import #{root.pk}, which is blocked" in text


def test_children_come_by_state_in_pages(visit):
    root = JobGroup.objects.create()
    live = [JobGroup.objects.create(parent=root) for _ in range(21)]
    ended = filled(parent=root)
    page = visit(url_of(root))
    assert "All (22) Not ended (21) Completed (1)" in page.text
    assert (url_of(live[19]) in page.links, url_of(live[20]) in page.links) == (True, False)
    assert url_of(live[20]) in visit(f"{url_of(root)}?children=active&page=2").links
    assert url_of(ended) in visit(f"{url_of(root)}?children=completed&page=x").links


def test_the_question_counts_the_tree_and_the_stages_after_it(visit, tree):
    root, _, leaf = tree
    filled(*noops(5), after=[leaf])
    question = visit(url_of(root)).press("cancel")
    assert "2 waiting jobs will be discarded" in question.text
    assert "1 later stage will be cancelled too, which discards 5 jobs more" in question.text
    question.confirm(interrupt="on")
    assert JobGroup.objects.get(pk=root.pk).interrupts


def test_a_running_job_shows_its_progress_and_can_be_cancelled_with_the_permission(visit, log_in):
    root = JobGroup.objects.create()
    filled(*noops(1), parent=root)
    [claim] = claim_members(root)
    ProgressReport.objects.create(
        job_id=claim.id, done=3, total=4000, message="<b>password=hunter22"
    )
    record = JobRecord.objects.get()
    for url in (url_of(root), url_of(record)):
        assert "3 of 4,000 <b>password=********" in visit(url).text
    assert "3 of 4,000" in words("show", root.pk)

    viewer = visit(url_of(record), log_in("view_jobrecord", "delete_jobrecord"))
    assert viewer.buttons == []
    question = visit(url_of(record), log_in("view_jobrecord", "cancel_jobrecord")).press("cancel")
    assert "to stop. A running job goes on" in question.confirm().text
    assert "cancelling" in visit(url_of(root)).text
    assert run("cancel-job", record.pk).startswith("Asked to stop before, and still running")
