"""Pauses and limits in the admin and on the command line."""

import io
import json
import re

import pytest
from django.contrib.auth.models import Permission, User
from django.core.management import CommandError, call_command

from django_jobgroups import Limit, controls
from django_jobgroups.models import JobGroup, JobRecord, Override, Pause
from django_jobgroups.testing import drain
from tests.admin.pages import CONTROLS, JOBS, OVERVIEW, Page, history, url_of
from tests.admin.scenes import register_worker
from tests.limits.shortcuts import ORDERED, Throttled, add, claim_all
from tests.support.queue import FAILED, finish
from tests.testapp.jobs import Noop

pytestmark = pytest.mark.django_db

HOSTILE = "<b>&% \x1b[31m"


@pytest.fixture
def visit(admin_client):
    return lambda url: Page(admin_client, admin_client.get(url))


def submit(client, action, **fields):
    return Page(client, client.post(CONTROLS, {"action": action, **fields}, follow=True))


def jobgroups(*arguments):
    call_command("jobgroups", *arguments, stdout=(output := io.StringIO()))
    return output.getvalue()


def test_a_pause_is_made_shown_first_ended_and_logged(admin_client, visit):
    page = submit(admin_client, "pause", scope="key", target=HOSTILE, minutes=10, reason="Abuse")
    page = page.confirm()  # No job has that key.
    sentence = f"The key “{HOSTILE}” is paused for another 10 min, by admin (Abuse)."
    assert sentence in page.text
    overview = visit(OVERVIEW)
    assert overview.text.index(sentence) < overview.text.index("Runnable")
    assert "<b>" not in page.html + overview.html

    assert "Nothing is paused" in page.press("resume").text
    assert [message for _, message in history()] == [
        f"Paused the key “{HOSTILE}” for 10 min. No job has that key just now. Reason: Abuse",
        f"Resumed the key “{HOSTILE}”.",
    ]


def test_a_limit_is_set_and_cleared(admin_client):
    page = submit(admin_client, "set_limit", scope="key", target="a", concurrency=5, rate="9/s")
    page = page.confirm()
    assert "The key “a” 5 at once, 9/s Change admin" in page.text
    assert "No limit is overridden" in page.press("clear_limit").text
    assert len(history()) == 2


@pytest.mark.parametrize(
    ("action", "fields", "message"),
    [
        ("pause", {"scope": "queue", "target": "api:*"}, "takes no wildcard"),
        ("pause", {"scope": "key", "target": ""}, "Name: This field is required"),
        ("set_limit", {"scope": "key", "target": "a", "rate": "fast"}, "Rate is 'fast'"),
        ("set_limit", {"scope": "job", "target": "a", "rate": "1/s"}, "Kind: Select a valid"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(admin_client, action, fields, message):
    assert message in submit(admin_client, action, **fields).text
    assert (Pause.objects.count(), Override.objects.count(), history()) == (0, 0, [])


@pytest.mark.parametrize(
    ("permission", "statuses"),
    [(None, [403] * 3), ("view_jobrecord", [200, 403, 403]), ("pause_jobs", [200, 302, 403])],
)
def test_each_form_has_its_permission(client, permission, statuses):
    user = User.objects.create_user("staff", is_staff=True)
    user.user_permissions.set(Permission.objects.filter(codename=permission))
    client.force_login(user)
    fields = {"scope": "key", "target": "a", "rate": "1/s", "post": "yes"}
    posts = [client.post(CONTROLS, {"action": name, **fields}) for name in ("pause", "set_limit")]
    assert [response.status_code for response in (client.get(CONTROLS), *posts)] == statuses


def test_the_busiest_keys_and_what_holds_them(visit):
    add(ORDERED, 1, 2, 3)
    finish([holder := claim_all()[0]], FAILED)
    add(Limit("b", concurrency=2), *range(7))
    claim_all()
    assert re.search(
        rf"a in order 0 2 \d+ s {holder.name} #{holder.id} failed b 2 at once 2 5 \d+ s",
        visit(CONTROLS).text,
    )
    assert "2 at once" not in visit(f"{CONTROLS}?key=a").text
    assert len(visit(f"{JOBS}?limit_key=a").rows) == 3
    assert len(visit(f"{JOBS}?state=held").rows) == 7
    [second, first] = json.loads(jobgroups("limits", "--json"))["keys"]
    assert (first["running"], first["waiting"], second["holder_id"]) == (2, 5, holder.id)
    assert f"#{holder.id}, failed" in jobgroups("limits")


@pytest.mark.parametrize(
    ("limit", "pause", "reason"),
    [
        (Limit("a", concurrency=1), {}, "the key “a” is at its limit, with 1 job running"),
        (Limit("a", rate="1/h"), {}, "the key “a” is limited to 1/h"),
        (ORDERED, {}, "the key “a” waits for tests.testapp.jobs.Noop #"),
        (Limit("a"), {"key": "a"}, "the key “a” is paused (Why)"),
        (None, {"queue": "default"}, "the queue “default” is paused (Why)"),
        (None, {"job": Noop}, "the class “tests.testapp.jobs.Noop” is paused (Why)"),
    ],
)
def test_a_jobs_and_a_groups_page_give_the_reason(visit, limit, pause, reason):
    register_worker()
    group = JobGroup.objects.create()
    group.enqueue_many([Noop()] * 2, limit=limit)
    if pause:
        controls.pause(**pause, reason="Why")
    claim_all()
    assert reason in visit(url_of(JobRecord.objects.latest("pk"))).text
    assert reason in visit(url_of(group)).text
    assert reason in jobgroups("show", group.pk)


def test_a_watch_ends_when_all_that_is_left_is_behind_a_failed_job():
    with JobGroup.objects.open(failure_policy="continue") as group:
        group.enqueue_many([Noop()] * 3, limit=ORDERED)
    claims = claim_all()
    for exit_status in (5, 4):
        with pytest.raises(CommandError) as stopped:
            jobgroups("watch", group.pk, "--timeout", "0")
        assert stopped.value.returncode == exit_status
        finish(claims, FAILED)


def test_a_snoozed_key_is_listed_and_can_be_resumed(visit):
    Throttled().enqueue(limit=Limit("a"))
    drain()
    page = visit(CONTROLS)
    assert "The key “a” is paused for another 60 min, by a snooze." in page.text
    assert "Nothing is paused" in page.press("resume").text


def test_the_command_pauses_limits_and_undoes_both():
    said = jobgroups("pause", "--key", HOSTILE, "--seconds", "36000", "--reason", "Why")
    said += jobgroups("set-limit", "--queue", "mail", "--rate", "5/m")
    said += jobgroups("limits") + jobgroups("stats")
    assert said.count("is paused for another 10 h") == 2
    assert "Limited the queue “mail” to 5/m." in said
    assert "\x1b" not in said
    assert "(manage.py)" in json.loads(jobgroups("limits", "--json"))["pauses"][0]["set_by"]

    assert jobgroups("resume", "--key", HOSTILE).startswith("Resumed")
    assert jobgroups("clear-limit", "--queue", "mail").startswith("Cleared")


def test_the_command_says_when_a_name_is_unknown():
    assert "is not paused" in jobgroups("resume", "--job", "a.Job")
    assert "No job class or task of that name" in jobgroups("pause", "--job", "a.Typo")
    with pytest.raises(CommandError, match="takes no wildcard"):
        jobgroups("pause", "--queue", "api:*")
