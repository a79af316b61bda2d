"""Telling groups apart, keeping a list's filter, and saying what has gone wrong."""

from datetime import timedelta
from urllib.parse import quote

import pytest
from django.db.models.functions import Now

from django_jobgroups import Job, enqueue_many
from django_jobgroups.models import JobRecord
from django_jobgroups.testing import drain
from tests.admin.pages import GROUPS, JOBS, OVERVIEW, history, url_of
from tests.admin.scenes import (
    Raise,
    drained,
    failed_job,
    group_of,
    noops,
    register_worker,
    start_jobs,
)
from tests.testapp.jobs import Flaky, Noop

LATER = timedelta(hours=1)


def test_an_exact_key_or_a_printed_label_finds_its_groups_alone(visit):
    own = group_of(Noop(), key="tenant:1")
    other, unnamed = group_of(key="tenant:12"), group_of(name="")
    job = own.members().get()
    assert f"Products #{own.pk} tenant:1" in visit(GROUPS).text
    for url, term, rows in [
        (GROUPS, "tenant:1", [own.pk]),
        (GROUPS, "tenant:", [other.pk, own.pk]),
        (GROUPS, f"“Products #{other.pk}”", [other.pk]),
        (GROUPS, f"Group {unnamed.pk}", [unnamed.pk]),
        (JOBS, str(job), [job.pk]),
        (JOBS, f"Products #{own.pk}", [job.pk]),
    ]:
        assert visit(f"{url}?q={quote(term)}").rows == rows, term


def test_the_filter_outlasts_an_action_that_empties_the_last_page(visit):
    enqueue_many(noops(101), run_after=LATER)
    page = visit(f"{JOBS}?state=scheduled&p=3")
    after = page.run("run_now", JobRecord.objects.get(pk__in=page.rows))
    assert ("state=scheduled" in after.url, len(after.rows)) == (True, 50)


@pytest.mark.parametrize("action", ["run_now", "delete_selected"])
def test_the_filter_outlasts_an_action_on_a_jobs_page(visit, action):
    job = Noop().enqueue(queue="mail", run_after=LATER)
    [link] = [link for link in visit(f"{JOBS}?queue=mail").links if link.startswith(url_of(job))]
    page = visit(link).press(action)
    if action == "delete_selected":
        assert page.confirm().url == f"{JOBS}?queue=mail"
    else:
        assert (page.url, f"{JOBS}?queue=mail" in page.links) == (link, True)


def test_a_filter_that_is_dropped_says_so_and_offers_no_action_on_all(visit):
    Noop().enqueue()
    page = visit(f"{JOBS}?group=oops")
    assert ("this list is not filtered" in page.text, page.buttons) == (True, [])


def test_jobs_are_found_by_their_exception_type(visit):
    wanted, _ = failed_job(lookup=True), failed_job()
    assert "?error_type=builtins.KeyError" in visit(JOBS).links
    assert visit(f"{JOBS}?q=KeyError").rows == [wanted.pk]


def test_the_runnable_count_leads_to_due_jobs_that_are_not_promoted(visit):
    job = Noop().enqueue(run_after=LATER)
    JobRecord.objects.update(run_after=Now())
    [link] = [link for link in visit(OVERVIEW).links if "state=ready" in link]
    assert visit(link).rows == [job.pk]


def test_a_cancel_shows_its_reason_and_its_reach_at_once(visit):
    group = group_of(*noops(1))
    last = group_of(name="Last", after=[group_of(name="Links", after=[group])])
    start_jobs(1, register_worker())
    page = visit(url_of(group)).press("cancel").confirm(reason="Wrong file")
    assert "it is being cancelled (Wrong file)" in page.text
    assert f"Last #{last.pk} cancelling" in page.text
    assert f"it will be cancelled after Products #{group.pk}" in visit(url_of(last)).text
    assert history()[0][1].endswith("Reason: Wrong file")
    assert "Asked the running jobs of" in page.press("interrupt").confirm().text


def test_a_group_shows_the_errors_that_await_a_retry(visit):
    register_worker()
    text = visit(url_of(drained(Flaky(label="no route to host", delay=LATER)))).text
    assert "error that awaits a retry is builtins.ValueError" in text
    assert "Awaiting a retry Exception Jobs builtins.ValueError no route to host 1" in text


def test_a_group_and_its_successor_link_to_each_other(visit):
    group = drained(Raise(), failure_policy="continue")
    successor = group.retry_failed()
    assert url_of(successor) in visit(url_of(group)).links
    assert url_of(group) in visit(url_of(successor)).links


class RaiseMany(Job):
    class Meta:
        max_attempts = 1

    def perform(self):
        raise ExceptionGroup("uploads", [OSError("disk full"), KeyError("b")])


def test_an_exception_groups_message(visit):
    group = group_of(RaiseMany())
    drain(raise_errors=False)
    assert "uploads (2 sub-exceptions): OSError: disk full" in visit(url_of(group)).text
