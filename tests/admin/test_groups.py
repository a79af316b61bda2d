import io
import re
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from functools import partial

import pytest
from django.core.management import call_command
from django.db import connection
from django.db.models import DO_NOTHING
from django.db.models.functions import Now

from django_jobgroups.models import JobGroup, JobRecord, LedgerEntry
from django_jobgroups.testing import drain
from tests.admin.pages import GROUPS, JOBS, history, url_of
from tests.admin.scenes import Raise, drained, group_of, noops, register_worker, start_jobs
from tests.carriers import samples
from tests.testapp.jobs import Note
from tests.testapp.models import Report, note


def state_of(group):
    group.refresh_from_db()
    return group.state


def test_the_list_filters_by_state_and_searches(visit):
    held = drained(Raise(), name="Held", key="tenant-a")
    completed = drained(Raise(), failure_policy="continue")
    failing = JobGroup.objects.create()
    failing.enqueue(Raise())
    drain(raise_errors=False)
    blocked = group_of(*noops(1), name="Autumn feed", blocked=True)
    waiting = group_of(*noops(1), after=[blocked])
    cancelled = group_of(*noops(1), blocked=True)
    cancelled.cancel()

    for query, expected in {
        "state=live": [waiting, blocked, failing, held],
        "state=active": [failing],
        "state=blocked": [blocked],
        "state=waiting": [waiting],
        "state=held": [held],
        "state=failures": [failing, completed, held],
        "state=completed": [completed],
        "state=cancelled": [cancelled],
        "q=autumn": [blocked],
        "q=TENANT-A": [held],
        f"q={waiting.pk}": [waiting],
    }.items():
        assert visit(f"{GROUPS}?{query}").rows == [group.pk for group in expected], query


def test_the_list_shows_a_split_bar_a_rate_and_the_time_left(visit):
    group = JobGroup.objects.create()
    group.enqueue_many([*noops(11), Raise(), Raise()])
    drain(raise_errors=False)
    group.enqueue_many(noops(6))
    group.enqueue(Raise()).delete()
    LedgerEntry.objects.update(first_success_at=Now() - timedelta(minutes=5))

    page = visit(GROUPS)

    assert "11 succeeded 2 failed 1 cancelled 6 pending 2/min 3 min" in page.text
    parts = [(a["class"], a["x"], a["width"]) for tag, a in page.elements if tag == "rect"]
    assert parts == [
        ("jg-succeeded", "0.00%", "55.00%"),
        ("jg-failed", "55.00%", "10.00%"),
        ("jg-cancelled", "65.00%", "5.00%"),
        ("jg-pending", "70.00%", "30.00%"),
    ]


def test_bulk_block_and_unblock_are_written_to_the_history(visit):
    first, second, other = (group_of(*noops(1), name=name) for name in "ABC")

    visit(GROUPS).run("block", first, second)
    assert set(JobGroup.objects.filter(blocked=True)) == {first, second}
    page = visit(GROUPS).run("unblock", first, other)

    assert JobGroup.objects.get(blocked=True) == second
    assert "” is not blocked." in page.text
    assert history() == [
        (str(second.pk), f"Blocked “B #{second.pk}”."),
        (str(first.pk), f"Blocked “A #{first.pk}”."),
        (str(first.pk), f"Unblocked “A #{first.pk}”."),
    ]
    assert f"operator Unblocked “A #{first.pk}”." in visit(url_of(first, "history")).text


def test_cancel_asks_first_and_counts_what_it_discards(visit):
    group = group_of(*noops(5))
    later = group_of(*noops(7), after=[group])
    group_of(*noops(1), after=[later])
    start_jobs(2, register_worker())

    question = visit(GROUPS).run("cancel", group)

    assert "3 waiting jobs will be discarded." in question.text
    assert "2 later stages will be cancelled too, which discards 8 jobs more." in question.text
    assert state_of(group) == "active"
    question.confirm(reason="Wrong file")
    assert state_of(group) == "cancelling"
    assert (group.cancel_reason, group.progress().cancelled) == ("Wrong file", 3)


def test_cancelling_all_spares_a_group_created_after_the_question(visit):
    asked_about = group_of(*noops(1))
    page = visit(GROUPS)
    page.forms[-1].hidden["select_across"] = ["1"]
    question = page.run("cancel", asked_about)
    newer = group_of(*noops(1))

    question.confirm()

    assert (state_of(asked_about), state_of(newer)) == ("cancelled", "active")
    assert asked_about.cancel_reason == "By operator, in the admin."


@pytest.mark.parametrize("action", ["block", "unblock", "cancel", "retry_failed"])
def test_an_action_on_a_group_that_has_meanwhile_ended_says_so(visit, action):
    group = group_of(*noops(1))
    page = visit(f"{GROUPS}?state=active")
    drain()

    assert f"“Products #{group.pk}” has already ended" in page.run(action, group).text
    assert history() == []


def test_an_action_on_a_group_that_is_gone_says_so(visit):
    group = group_of(*noops(1))
    listed, page = visit(GROUPS), visit(url_of(group))
    drain()
    group.delete()

    assert "no longer exists" in listed.run("block", group).text
    assert "no longer exists" in page.press("block").text


def test_a_page_offers_just_the_actions_that_apply(visit):
    def buttons(group):
        return visit(url_of(group)).buttons

    assert buttons(drained(Raise())) == ["retry_failed", "block", "discard_failed", "cancel"]
    assert buttons(drained(*noops(1))) == ["delete_selected"]
    assert buttons(group_of(*noops(1), blocked=True)) == ["unblock", "cancel"]
    assert buttons(group_of(*noops(1))) == ["block", "cancel"]


def test_failures_are_retried_and_discarded_by_kind(visit):
    group = drained(*[Raise(message="no price")] * 3, *[Raise(lookup=True, message="sku")] * 2)
    page = visit(url_of(group))
    assert "builtins.ValueError no price 3 Retry Discard builtins.KeyError 'sku' 2" in page.text
    [key_errors] = [link for link in page.links if link.endswith("KeyError")]
    assert len(visit(key_errors).rows) == 2

    question = page.press("discard_failed", "builtins.KeyError")
    assert "2 failed jobs will be discarded." in question.text
    assert group.failures().count() == 5
    page = question.confirm()
    assert {job.error_type for job in group.failures()} == {"builtins.ValueError"}

    note("mended")
    assert "Retried 3 failed jobs" in page.press("retry_failed", "builtins.ValueError").text
    drain()
    assert state_of(group) == "completed"
    assert (group.progress().succeeded, group.progress().cancelled) == (3, 2)


def test_retrying_one_kind_leaves_the_others_failed(visit):
    group = drained(Raise(), Raise(lookup=True))
    visit(url_of(group)).press("retry_failed", "builtins.KeyError")
    assert group.failures().get().error_type == "builtins.ValueError"


def test_retrying_an_ended_group_links_to_its_successor(visit):
    group = drained(Raise(), failure_policy="continue")
    page = visit(url_of(group)).press("retry_failed")
    successor = JobRecord.objects.get().group
    assert f"Retried its 1 failed job in the new group {successor.pk}." in page.text
    assert url_of(successor) in page.links


@pytest.mark.parametrize("place", ["its page", "its parent's page", "list", "job", "jobs"])
def test_a_retry_asks_first_if_the_group_has_been_cancelled_since(visit, place):
    root = JobGroup.objects.create(name="Import")
    group = drained(Raise(), parent=root)
    job = JobRecord.objects.get()
    press = {
        "its page": partial(visit(url_of(group)).press, "retry_failed"),
        "its parent's page": partial(visit(url_of(root)).press, "retry_failed"),
        "list": partial(visit(GROUPS).run, "retry_failed", root),
        "job": partial(visit(url_of(job)).press, "retry"),
        "jobs": partial(visit(JOBS).run, "retry", job),
    }[place]
    root.cancel()

    question = press()

    assert f"Cancelled before: “Import #{root.pk}”" in question.text
    assert JobRecord.objects.get().state == "failed"
    question.confirm()
    assert JobRecord.objects.get().state == "ready"


def test_cancelling_a_stage_says_that_the_group_around_it_goes_on(visit):
    root = JobGroup.objects.create(name="Import")
    stage = group_of(*noops(1), parent=root)
    JobGroup.objects.create(parent=stage.parent, after=[stage])
    warning = f"“Import #{root.pk}” will not be cancelled, and can then complete"
    assert warning in visit(url_of(stage)).press("cancel").text
    assert "will not be cancelled" not in visit(GROUPS).run("cancel", root, stage).text


def test_a_group_names_its_tenant(visit, settings):
    settings.JOBGROUPS = {"CARRY": [f"{samples.__name__}.tenant"]}
    with samples.acting_for("acme"):
        group = JobGroup.objects.create(key="upload:2")
    assert "tenant acme · upload:2" in visit(GROUPS).text
    assert "Tenant acme" in visit(url_of(group)).text
    shown = io.StringIO()
    call_command("jobgroups", "show", str(group.pk), stdout=shown)
    assert "tenant acme, key upload:2" in shown.getvalue()


def test_a_completed_group_says_that_its_completion_job_has_failed(visit):
    group = drained(on_completion_job=Raise())
    assert "Completed. Its completion job has failed." in visit(url_of(group)).text


def test_a_page_shows_the_pipeline_running_members_and_callbacks(visit):
    source = drained(*noops(2), name="Source")
    left = group_of(*noops(3), name="Left", after=[source], on_completion_job=Note(label="done"))
    right = group_of(name="Right", after=[source], blocked=True)
    join = group_of(*noops(1), name="Join", after=[source, left, right])
    [running] = start_jobs(1, register_worker())

    page = visit(url_of(left))

    columns = page.response.context["pipeline"].columns
    assert [[step.snapshot.group for step in column] for column in columns] == [
        [source],
        [left, right],
        [join],
    ]
    assert "Join waiting 1 pending after Source, Left, Right" in re.sub(r" #\d+", "", page.text)
    assert {url_of(source), url_of(join), url_of(JobRecord(pk=running.id))} <= set(page.links)
    assert "On completion tests.testapp.jobs.Note" in page.text


def test_an_ended_group_shows_its_callback_job(visit):
    group = group_of(on_completion_job=Note(label="done"))
    assert url_of(JobRecord.objects.get()) in visit(url_of(group)).links


def test_delete_asks_first_and_counts_the_failed_jobs(visit):
    group = drained(Raise(), Raise(), failure_policy="continue")

    question = visit(url_of(group, "delete"))
    assert "2 failed jobs will be discarded." in question.text
    page = question.confirm()

    assert page.url == GROUPS
    assert not JobGroup.objects.exists()
    assert not JobRecord.objects.exists()
    assert history() == [(str(group.pk), "Deleted.")]


def test_delete_is_refused_for_a_live_or_protected_group(visit):
    protected = drained(*noops(1))
    question = visit(url_of(protected, "delete"))
    report = Report.objects.create(group=protected)
    live = group_of(*noops(1))

    assert f"Protected by report “{report}”" in question.confirm().text
    assert "has not ended: cancel it first" in visit(GROUPS).run("delete_selected", live).text
    assert JobGroup.objects.count() == 2
    assert history() == []


@contextmanager
def reports_in_another_schema():
    """As a tenant's table is for the public schema."""
    table = Report._meta.db_table
    with connection.cursor() as cursor:
        cursor.execute(f"CREATE SCHEMA tenant; ALTER TABLE {table} SET SCHEMA tenant")
        try:
            yield
        finally:
            cursor.execute(f"ALTER TABLE tenant.{table} SET SCHEMA public; DROP SCHEMA tenant")


@pytest.mark.parametrize("key", ["in another schema", "DO_NOTHING"])
def test_delete_is_refused_for_a_key_that_only_the_database_enforces(visit, monkeypatch, key):
    free, needed = drained(), drained()
    Report.objects.create(group=needed)
    if key == "DO_NOTHING":
        monkeypatch.setattr(Report._meta.get_field("group").remote_field, "on_delete", DO_NOTHING)
    with nullcontext() if key == "DO_NOTHING" else reports_in_another_schema():
        assert "Deleted 1 group." in visit(url_of(free, "delete")).confirm().text
        assert "Nothing was deleted" in visit(url_of(needed, "delete")).confirm().text
    assert JobGroup.objects.get() == needed
    assert history() == [(str(free.pk), "Deleted.")]


def test_the_list_takes_no_filter_on_the_metadata(operator):
    assert operator.get(f"{GROUPS}?metadata__contains=hunter").status_code == 400
