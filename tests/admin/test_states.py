"""A job's or a group's state and its reason are the same on every page."""

import re
from datetime import timedelta

import pytest
from django.core.management import CommandError
from django.db.models.functions import Now

from django_jobgroups import Job, Limit, Snooze, controls, enqueue_many, stats
from django_jobgroups.admin import overview
from django_jobgroups.models import JobGroup, JobRecord, Pause
from django_jobgroups.testing import drain
from tests.admin.pages import CONTROLS, GROUPS, OVERVIEW, url_of
from tests.admin.scenes import Raise, group_of, noops, register_worker, start_jobs
from tests.management.test_command import run
from tests.testapp.jobs import Noop

TWO = Limit("a", concurrency=2)


def in_a_limited_group():
    group_of(*noops(10), max_concurrency=2)


def behind_one_key_in_two_priorities():
    for priority, key in enumerate("xy"):
        enqueue_many(noops(5), priority=priority, limit=[Limit(key), TWO])


def overridden():
    enqueue_many(noops(10), limit=Limit("a"))
    controls.set_limit(key="a", concurrency=2)


def in_a_limited_queue():
    enqueue_many(noops(10))
    controls.set_limit(queue="default", rate="20/h")


def partly_paused():
    enqueue_many([*noops(2), *[Raise()] * 8])
    controls.pause(job=Raise)


def partly_blocked_and_partly_a_dead_workers():
    enqueue_many(noops(2))
    start_jobs(2, register_worker(alive=False))
    group_of(*noops(8), blocked=True)


@pytest.mark.parametrize(
    ("scene", "state", "reason"),
    [
        (lambda: enqueue_many(noops(10), limit=TWO), "a limit", "“a” is limited to 2 at once"),
        (in_a_limited_group, "a limit", "its group is limited to 2 at once"),
        (behind_one_key_in_two_priorities, "a limit", "“a” is limited to 2 at once"),
        (overridden, "a limit", "2 at once, by an override (its own: none)"),
        (in_a_limited_queue, "a limit", "the queue “default” is limited to 20/h"),
        (partly_paused, "a pause", "Raise” is paused"),
        (partly_blocked_and_partly_a_dead_workers, "its group", "which is blocked"),
    ],
)
def test_the_counts_the_lists_and_a_jobs_page_agree(visit, scene, state, reason):
    scene()
    queue = stats()["queues"]["default"]
    assert (queue["runnable"], queue["held"], queue["running"]) == (2, 8, 0)
    runnable, held = (visit(link) for link in visit(OVERVIEW).links if "&state=" in link)
    assert (len(runnable.rows), len({*runnable.rows, *held.rows})) == (2, 10)
    assert (runnable.html.count(">runnable<"), held.html.count(f">held by {state}<")) == (2, 8)
    page = visit(url_of(JobRecord(pk=held.rows[0])))
    assert f"State held by {state}" in page.text
    assert reason in page.text
    assert "State runnable" in visit(url_of(JobRecord(pk=runnable.rows[0]))).text


def test_a_root_names_the_failure_that_holds_it_and_counts_no_tolerated_one(visit):
    register_worker()
    with JobGroup.objects.open(name="Import") as root:
        group_of(name="Idle", parent=root, blocked=True)
        images = group_of(*[Raise(lookup=True)] * 3, parent=root, failure_policy="continue")
        with JobGroup.objects.open(name="Rows", parent=root) as rows:
            chunk = group_of(Raise(), name="Chunk", parent=rows)
        group_of(Noop(), name="Links", parent=root, after=[rows])
    drain(raise_errors=False)
    page = visit(url_of(root))
    assert "held by failures Not finished: 1 failed job holds it" in page.text
    assert f"Chunk #{chunk.pk}, for one: 1 failed job holds it" in page.text
    assert f"In Products #{images.pk} 3" in page.text
    assert ("Time left" in page.text, visit(f"{GROUPS}?state=held").rows) == (False, [root.pk])
    tab = visit(f"{url_of(root)}?children=failures").text.partition("Groups inside it")[2]
    assert re.findall(r"(\w+) #", tab) == ["Products", "Rows"]


def test_a_group_says_that_its_jobs_have_expired(visit):
    group = group_of(*noops(2))
    JobRecord.objects.update(expires_at=Now())
    assert "State expired" in visit(url_of(group.members()[0])).text
    drain()
    assert "Completed. Expired, cancelled or moved for a retry: 2 of 2" in visit(url_of(group)).text


def test_a_failing_class_comes_first_and_has_charts_of_its_own(visit, monkeypatch):
    monkeypatch.setattr(overview, "CLASSES_SHOWN", 1)
    enqueue_many([Raise(), *noops(999)])
    drain(raise_errors=False)
    page = visit(OVERVIEW)
    assert ("scenes.Raise 0 0 1" in page.text, "jobs.Noop" in page.text) == (True, False)
    heights = [a["height"] for _, a in page.elements if a.get("class") == "jg-failed" and "x" in a]
    assert (float(heights[0].rstrip("%")) < 0.3, heights[1:]) == (True, ["100.00%"])
    [more] = [link for link in page.links if "classes=all" in link]
    assert "jobs.Noop 999" in visit(OVERVIEW + more).text
    [own] = [link for link in page.links if link.startswith("?name=")]
    assert "succeeded 0 errored 0 failed 1" in visit(OVERVIEW + own).text


def test_a_key_that_a_failure_holds_comes_before_larger_ones_and_the_list_goes_on(visit):
    Raise().enqueue(limit=Limit("stuck"))
    Noop().enqueue(limit=Limit("stuck", ordered=True))
    drain(raise_errors=False)
    for number in range(21):
        enqueue_many(noops(3), limit=Limit(f"large {number:02}"))
    page = visit(CONTROLS)
    assert "Waits for stuck in order 0 1" in page.text
    [more] = [link for link in page.links if "rows=" in link]
    assert ("large 20" in page.text, "large 20" in visit(CONTROLS + more).text) == (False, True)


class Call(Job):
    api_token: str

    def limited_by(self):
        return [Limit(f"api:{self.api_token}", ordered=True), Limit(f"{self.api_token}/search")]

    def perform(self):
        raise Snooze(timedelta(hours=1), whole_key=f"{self.api_token}/search")


def test_a_masked_argument_is_masked_in_the_jobs_keys(visit):
    group = group_of(Call(api_token="hunter2222"), Call(api_token="hunter2222"))
    single = Call(api_token="hunter2222").enqueue(unique_key="hunter2222")
    Noop().enqueue(limit=Limit("auth:42"))
    drain(raise_errors=False)
    Noop().enqueue(limit=Limit("auth:42"))
    controls.set_limit(key="api:hunter2222", rate="1/s")
    pages = [visit(url).html for url in (url_of(single), url_of(group), CONTROLS, OVERVIEW)]
    printed = [run("limits"), run("limits", "--json"), run("show", group.pk)]
    assert not any("hunter" in text for text in [*pages, *printed])
    assert "auth:42" in pages[2]
    assert "Resumed the key “********/search”" in visit(CONTROLS).press("resume").text
    assert not Pause.objects.exists()


@pytest.mark.parametrize("paused_by", ["a snooze", "code, first", "code", "the command"])
def test_a_paused_key_stays_masked_when_its_jobs_have_gone(visit, paused_by):
    key, said = "hunter2222/search", ""
    if paused_by == "code, first":
        controls.pause(key=key)
    Noop().enqueue(limit=Limit(key), run_after=timedelta(days=1))  # It does not know the secret.
    Call(api_token="hunter2222").enqueue()
    if paused_by == "a snooze":
        drain()
    elif paused_by == "code":
        controls.pause(key=key)
        controls.set_limit(key=key, rate="1/s")
    elif paused_by == "the command":
        said = run("pause", "--key", key)
    if paused_by != "code, first":  # Then only a job can tell that the key has a secret.
        JobRecord.objects.all().delete()
    page = visit(CONTROLS)
    assert "“********/search” is paused" in page.text
    assert "hunter" not in said + page.html + visit(OVERVIEW).html + page.press("resume").html
    with pytest.raises(CommandError, match="Give it in full"):
        run("pause", "--key", "********/search")


def test_a_cancellation_job_is_not_said_to_wait_for_the_cancel_that_it_outlasts(visit):
    register_worker()
    with JobGroup.objects.open() as root:
        group_of(parent=root, blocked=True, on_cancellation_job=Noop())
    root.cancel()
    text = visit(url_of(JobRecord.objects.get())).text
    assert ("State runnable" in text, "Why:" in text) == (True, False)


def test_stages_that_are_shown_as_cancelling_are_in_that_filter_alone(visit):
    first = group_of(Noop())
    second = group_of(after=[first], blocked=True)
    third = group_of(after=[second])
    start_jobs(1, register_worker())
    first.cancel()
    listed = [visit(f"{GROUPS}?state={each}").rows for each in ("cancelling", "waiting", "blocked")]
    assert listed == [[third.pk, second.pk, first.pk], [], []]
