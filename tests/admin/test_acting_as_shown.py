"""An action does what its page showed, says what has happened, and leads back to that page."""

from datetime import timedelta

import pytest

from django_jobgroups import Limit, controls, enqueue_many
from django_jobgroups.models import JobGroup, JobRecord, Override, Pause
from django_jobgroups.testing import drain
from tests.admin.pages import CONTROLS, GROUPS, JOBS, url_of
from tests.admin.questions import asks_again, open_group, select_all
from tests.admin.scenes import (
    Raise,
    drained,
    failed_job,
    group_of,
    noops,
    register_worker,
    start_jobs,
)
from tests.support.queue import finish
from tests.testapp.jobs import Noop
from tests.testapp.models import note

LATER = timedelta(days=3)


def replace_with_running_jobs(group):
    finish(start_jobs(2, worker := register_worker()))
    group.enqueue_many(noops(2))
    start_jobs(2, worker)


@pytest.mark.parametrize(
    ("change", "figure"),
    [
        (replace_with_running_jobs, "2 jobs are running."),
        (lambda group: open_group(parent=group), "1 group inside will be cancelled too"),
    ],
)
def test_a_cancel_asks_again_for_running_jobs_and_children_that_are_new(visit, change, figure):
    group = open_group(*noops(2))
    question = visit(url_of(group)).press("cancel")
    assert "It is discarded if it calls raise_if_stopping()" in question.text
    change(group)
    assert figure in asks_again(question, interrupt="on").text


def test_an_action_on_all_jobs_asks_with_the_count_and_holds_to_it(visit):
    enqueue_many([Raise()] * 3)
    drain(raise_errors=False)
    later = Raise().enqueue(run_after=LATER)
    question = visit(JOBS).press("retry")
    assert "Retry 3 jobs?" in question.text
    later.run_now()
    drain(raise_errors=False)
    assert "Retried 4 jobs" in asks_again(question).confirm().text


def test_an_action_on_all_groups_asks_with_the_count(visit):
    groups = [group_of(blocked=True) for _ in range(3)]
    question = select_all(visit(GROUPS), "unblock")
    assert ("3 job groups" in question.text, groups[0].wait(0)) == (True, False)
    question.confirm()
    assert JobGroup.objects.filter(state="completed").count() == 3


def test_a_question_about_one_job_names_it_and_a_cancel_says_that_it_runs_on(visit):
    group = group_of(Noop())
    start_jobs(1, register_worker())
    job, back = group.members().get(), f"{url_of(group)}?children="
    page = visit(back)
    [page.url] = [a["action"] for _, a in page.elements if "back=" in a.get("action", "")]

    def cancel():
        question = page.press("cancel")
        assert f"Cancel “{job}”?" in question.text
        return question.confirm()

    first = cancel()
    assert first.url == back
    assert f"Asked “{job}” to stop. A running job goes on" in first.text
    assert f"Asked to stop before, and still running: “{job}”" in cancel().text


def test_no_address_leads_back_to_another_site(visit):
    job = failed_job()
    after = visit(f"{url_of(job)}?back=//other.example/").press("retry")
    assert after.url.startswith(url_of(job))


def test_a_tab_outlasts_an_action(visit):
    with JobGroup.objects.open() as root:
        group_of(Raise(), parent=root)
    drain(raise_errors=False)
    address = f"{url_of(root)}?children=failures"
    assert visit(address).press("retry_failed").url == address


@pytest.mark.parametrize("keeps_history", [True, False])
def test_a_gone_jobs_page_says_who_retried_or_deleted_it(visit, settings, keeps_history):
    settings.JOBGROUPS = {} if keeps_history else {"KEEP_HISTORY": timedelta(0)}
    retried, deleted = failed_job(), failed_job()
    assert visit(url_of(retried)).press("retry").url == url_of(retried)
    visit(url_of(deleted)).press("delete_selected").confirm()
    note("mended")
    drain()
    assert "operator Retried." in visit(url_of(retried)).text
    assert "operator Deleted." in visit(url_of(deleted)).text


def test_it_says_so_too_if_that_was_done_through_its_group(visit):
    job = (group := drained(Raise())).members().get()
    visit(url_of(group)).press("discard_failed").confirm()
    assert f"operator Products #{group.pk}: Discarded 1 failed job" in visit(url_of(job)).text


def test_no_button_is_offered_that_would_be_refused(visit):
    with JobGroup.objects.open(blocked=True) as root:
        child = group_of(parent=root)
    child.cancel()
    Noop().enqueue(run_after=LATER)
    assert visit(url_of(child)).buttons == []
    assert visit(JOBS).buttons == ["run_now", "delete_selected"]


def fill(page, action, **typed):
    [form] = [form for form in page.forms if action in form.actions]
    return page._post(form, action=action, **typed)


@pytest.mark.parametrize("resumes_between", [False, True])
def test_an_old_page_lifts_no_newer_pause(visit, resumes_between):
    controls.pause(queue="default")
    page = visit(CONTROLS)
    if resumes_between:
        controls.resume(queue="default")
    controls.pause(queue="default", by="Ada", reason="Again")
    assert "Nothing was done" in page.press("resume").text
    assert "Ada has changed" in fill(page, "pause", scope="queue", target="default", minutes=1).text
    assert Pause.objects.values_list("reason", "until").get() == ("Again", None)


def test_setting_one_number_drops_no_other_that_was_not_shown(visit):
    Noop().enqueue(limit=Limit("crm"))
    controls.set_limit(key="crm", concurrency=2, rate="9/s")
    fill(visit(CONTROLS), "set_limit", scope="key", target="crm", concurrency=5)
    assert Override.objects.values_list("concurrency", "rate").get() == (5, "9/s")
    [link] = [link for link in visit(CONTROLS).links if link.endswith("#set_limit")]
    filled = visit(CONTROLS + link)
    assert 'value="9/s"' in filled.html
    fill(filled, "set_limit", scope="key", target="crm", concurrency=5)
    assert Override.objects.values_list("concurrency", "rate").get() == (5, None)


@pytest.mark.parametrize(
    ("scope", "target", "meant"),
    [
        ("key", "mail", "the queue “mail”"),
        ("queue", "Mail", "the queue “mail”"),
        ("job", "Raise", "the class “tests.admin.scenes.Raise”"),
        ("key", "crm", "the key “acme/crm”"),
    ],
)
def test_an_unknown_name_is_asked_about(visit, scope, target, meant):
    Noop().enqueue(queue="mail", limit=Limit("acme/crm"))
    page = visit(CONTROLS)
    assert ("The queue “mail”" in page.text, "jobs still expire" in page.text) == (True, True)
    question = fill(page, "pause", scope=scope, target=target)
    assert (f"Did you mean {meant}" in question.text, Pause.objects.count()) == (True, 0)
    question.confirm()
    assert Pause.objects.get().target == target


def test_a_search_does_not_hide_that_something_is_paused(visit):
    controls.pause(queue="mail")
    text = visit(f"{CONTROLS}?key=crm").text
    assert ("Nothing is paused" in text, "Something else is paused" in text) == (False, True)
    assert "Nothing is paused" not in visit(f"{CONTROLS}?rows=0").text


def test_a_job_that_was_run_now_shows_its_new_state(visit):
    controls.pause(queue="default")
    page = visit(url_of(Noop().enqueue(run_after=LATER))).press("run_now")
    assert "State held by a pause" in page.text
    assert JobRecord.objects.get().state == "ready"


def test_a_job_that_was_shown_as_waiting_is_not_interrupted_unasked(visit):
    jobs = [Noop().enqueue(), Noop().enqueue()]
    question = visit(JOBS).run("cancel", *jobs)
    start_jobs(1, register_worker())
    again = asks_again(question)
    assert "Running, to be asked to stop" in again.text
    start_jobs(1, register_worker())
    assert "Left out, as that does not apply to them now: 1 job" in again.confirm(waive="on").text
    assert list(JobRecord.objects.order_by("pk").values_list("is_cancelled", flat=True)) == [1, 0]


def test_a_pause_says_which_it_replaces(visit):
    controls.pause(queue="default", by="Ada", reason="Do not resume")
    after = fill(visit(CONTROLS), "pause", scope="queue", target="default", minutes=1)
    assert "It replaces this: The queue “default” is paused, by Ada (Do not resume)." in after.text
