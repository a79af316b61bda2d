"""The History page, a job's timeline, the dashboard, and `jobgroups history`."""

import json
import re
from datetime import timedelta
from urllib.parse import urlencode

import pytest
from django.db.models import F
from django.db.models.functions import Now

from django_jobgroups import enqueue_many
from django_jobgroups.admin import history as page
from django_jobgroups.models import JobAttempt, JobGroup, LedgerEntry, Tally
from django_jobgroups.testing import drain
from tests.admin.pages import HISTORY, OVERVIEW, url_of
from tests.admin.scenes import Raise, group_of, noops
from tests.management.test_command import run
from tests.support.internals import search as history
from tests.support.internals import snapshots
from tests.testapp.jobs import Flaky, Note


@pytest.fixture
def jobs(transactional_db):
    group = JobGroup.objects.create(name="Webhooks")
    records = {
        "note": Note(label="order 4711\nshipped MÜLLER ärger").enqueue(queue="mail"),
        "flaky": group.enqueue(Flaky(label="<i>timeout")),
        "secret": Raise(message="Refused hunter2222", extra={"password": "hunter2222"}).enqueue(),
    }
    drain(raise_errors=False)
    JobAttempt.objects.filter(job_id=records["note"].pk).update(finished_at="2020-05-04T12:00Z")
    return records


def listed(page):
    return [int(pk) for pk in re.findall(r"jobrecord/(\d+)/change", " ".join(page.links))]


def test_a_jobs_page_outlives_it(visit, log_in, jobs):
    text = visit(url_of(jobs["flaky"])).text
    assert re.search(
        r"Attempt 1 errored .* Waited .* Ran .*ValueError: <i>timeout.* Attempt 2 succeeded", text
    )
    assert "The job has left the queue" in text
    assert "That job is gone" in visit(url_of(jobs["flaky"]), log_in("view_jobrecord")).text
    assert "Attempt 1 failed" in visit(url_of(jobs["secret"]), log_in("view_jobattempt")).text


def test_it_has_its_own_permission_and_masks_secrets(visit, log_in, jobs):
    assert log_in("view_jobrecord", "view_jobgroup").get(HISTORY).status_code == 403
    for text in (
        visit(HISTORY, log_in("view_jobattempt")).html,
        visit(url_of(jobs["secret"])).html,
        run("history", "--job", jobs["secret"].pk),
        run("history", "--json"),
    ):
        assert "Refused ********" in text
        assert "hunter" not in text


def test_filters(visit, jobs):
    note, flaky, secret = (record.pk for record in jobs.values())
    group_id = jobs["flaky"].group_id
    for query, option, expected in [
        ({"name": jobs["note"].name}, "--name", [note]),
        ({"queue": "mail"}, "--queue", [note]),
        ({"group": group_id}, "--group", [flaky] * 2),
        ({"outcome": "failed"}, "--outcome", [secret]),
        ({"error_type": "ValueError"}, "--error-type", sorted([secret, flaky])),
        ({"until": "2020-05-04T12:30"}, "--until", [note]),
        ({"since": "2021-01-01T00:00"}, "--since", sorted([flaky, flaky, secret])),
        ({"q": flaky}, "--job", [flaky] * 2),
        ({"q": "SHIPPED"}, "--search", [note]),
        ({"q": "4711"}, "--search", [note]),
        ({"q": "hunter2222"}, "--search", []),
        ({"q": "(.*"}, "--search", []),
        ({"q": flaky}, "--search", [flaky] * 2),
        ({"q": f"#{flaky}"}, "--job", [flaky] * 2),
        ({"q": "müller"}, "--search", [note]),
        ({"q": "ÄRGER"}, "--search", [note]),
        ({"q": str(jobs["note"])}, "--search", [note]),
        ({"q": f"Webhooks #{group_id}"}, "--search", [flaky] * 2),
    ]:
        assert sorted(listed(visit(f"{HISTORY}?{urlencode(query)}"))) == expected, query
        found = json.loads(run("history", "--json", option, *query.values()))
        assert sorted(attempt["job_id"] for attempt in found) == expected, option


def test_paging_does_not_confirm_a_secret(visit, monkeypatch):
    monkeypatch.setattr(page, "PAGE_SIZE", 2)
    shown = Note(label="hunter2222").enqueue()
    enqueue_many(Raise(extra={"password": "hunter2222"}, message="No") for _ in range(7))
    drain(raise_errors=False)
    found = visit(f"{HISTORY}?q=hunter2222")
    assert listed(found) == [shown.pk]
    assert "Older attempts" not in found.text


def test_an_error_is_not_shown_as_the_end_of_a_job_whose_success_is_not_kept(visit, jobs):
    JobAttempt.objects.filter(outcome="succeeded").delete()
    assert "errored The job has since succeeded" in visit(url_of(jobs["flaky"])).text


def test_the_jobs_list_leads_to_the_history_for_a_job_that_is_gone(visit, jobs):
    query = urlencode({"q": str(jobs["note"])})
    [link] = [
        a for a in visit(f"/admin/django_jobgroups/jobrecord/?{query}").links if "pt/?q=" in a
    ]
    assert listed(visit(link)) == [jobs["note"].pk]


def test_both_say_that_the_history_is_off(visit, settings):
    settings.JOBGROUPS = {"KEEP_HISTORY": timedelta(0)}
    assert "KEEP_HISTORY is zero" in visit(HISTORY).text
    assert "KEEP_HISTORY is zero" in run("history")


def test_the_hours_axis_has_round_times(visit):
    minutes = re.findall(r">\d\d:(\d\d)</text>", visit(OVERVIEW).html)
    assert minutes
    assert set(minutes) <= {"00", "15", "30", "45"}


def test_a_bad_filter_is_named_and_lists_nothing(visit, jobs):
    page = visit(f"{HISTORY}?since=yesterday&q=%00")
    assert "Ended from: Enter a valid date/time." in page.text
    assert listed(page) == []


@pytest.mark.parametrize("query", ["", "?q=wanted"])
def test_pages_lead_through_all_matches(visit, monkeypatch, query):
    monkeypatch.setattr(page, "PAGE_SIZE", 2)
    monkeypatch.setattr(history, "SEARCHED_AT_ONCE", 4)
    enqueue_many(Note(label="wanted" if n in (0, 7, 8, 9) else "other") for n in range(11))
    drain()
    found, links = [], [query]
    while links:
        shown = visit(HISTORY + links[0])
        found += listed(shown)
        links = [link for link in shown.links if "before=" in link]
    assert len(found) == len(set(found)) == (4 if query else 11)
    assert len(json.loads(run("history", "--json", "--search", "wanted"))) == 4


@pytest.mark.parametrize(("period", "succeeded"), [("hour", 1), ("day", 2), ("month", 2), ("x", 1)])
def test_the_dashboard_sums_up_its_period(visit, jobs, period, succeeded):
    Tally.objects.filter(queue="mail").update(finished_at=F("finished_at") - timedelta(hours=3))
    shown = visit(f"{OVERVIEW}?period={period}")
    assert f"succeeded {succeeded} errored 1 failed 1" in shown.text
    assert "tests.testapp.jobs.Flaky 1 1 0 0 0 50.0%" in shown.text
    [link] = [link for link in shown.links if "Flaky" in link and "outcome=errored" in link]
    assert listed(visit(link)) == [jobs["flaky"].pk]
    assert not any("style" in attributes for _, attributes in shown.elements)


def test_a_groups_rate_is_that_of_its_recent_work(transactional_db):
    group = group_of(*noops(1))
    for succeeded, seconds_ago in [(50, 86_400), (101, 10)]:
        at = Now() - timedelta(seconds=seconds_ago)
        LedgerEntry.objects.create(
            group=group, added=succeeded, succeeded=succeeded, first_success_at=at
        )
    group.block()
    group.unblock()
    [snapshot] = snapshots(JobGroup.objects.all())
    assert snapshot.rate == pytest.approx(10, rel=0.5)
