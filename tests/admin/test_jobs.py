from datetime import timedelta

from django_jobgroups import enqueue_many
from django_jobgroups.admin import jobs
from django_jobgroups.models import JobRecord
from django_jobgroups.testing import drain
from tests.admin.pages import JOBS, history, url_of
from tests.admin.scenes import Raise, failed_job, group_of, noops, register_worker, start_jobs
from tests.carriers import samples
from tests.support.internals import listing
from tests.testapp.jobs import Flaky, Noop, Note

LATER = timedelta(days=1)


def states():
    return list(JobRecord.objects.order_by("pk").values_list("state", flat=True))


def test_filters_and_search(visit):
    failed = failed_job()
    mail = Note(label="x").enqueue(queue="mail")
    scheduled = Noop().enqueue(run_after=LATER)
    group = group_of(*noops(1), blocked=True)
    member = group.members().get()

    for query, expected in {
        "": [member, scheduled, mail, failed],
        "state=failed": [failed],
        "state=held": [member],
        "queue=mail": [mail],
        "queue=unused": [],
        "name=tests.testapp.jobs.Noop": [member, scheduled],
        f"group={group.pk}": [member],
        f"group={group.pk + 1}": [],
        "group=none&state=scheduled": [scheduled],
        "error_type=builtins.ValueError": [failed],
        "q=NOTE": [mail],
        f"q=%23{failed.pk}": [failed],
    }.items():
        assert visit(f"{JOBS}?{query}").rows == [job.pk for job in expected], query
    offered = set(visit(JOBS).links)
    assert {"?queue=mail", "?name=tests.testapp.jobs.Note", f"?group={group.pk}"} <= offered


def test_a_long_list_says_that_it_is_cut_short_and_actions_reach_past_it(visit, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_LISTED", 60)
    enqueue_many(noops(120), run_after=LATER)
    newest_first = list(JobRecord.objects.order_by("-pk").values_list("pk", flat=True))

    page = visit(f"{JOBS}?p=2")

    assert page.rows == newest_first[50:60]
    assert "More match than the newest 60 jobs" in page.text
    [older] = [link for link in page.links if "before=" in link]
    assert visit(JOBS + older).rows == newest_first[60:110]
    assert "Made 120 jobs due now." in page.press("run_now").confirm().text
    assert states() == ["ready"] * 120
    assert history() == [(None, f"Made due. Chosen at {JOBS}?p=2")]


def test_a_filter_finds_old_and_recent_jobs_in_a_large_table(visit, monkeypatch):
    monkeypatch.setattr(listing, "LOOKED_AT_FIRST", 5)
    old = Noop().enqueue(queue="100% mail")
    enqueue_many(noops(20))
    recent = Noop().enqueue(queue="100% mail")
    assert visit(f"{JOBS}?queue=100%25+mail").rows == [recent.pk, old.pk]


def test_a_page_shows_arguments_and_tracebacks(visit):
    job = failed_job(message="no price", extra={"sku": "Ä-1"})
    text = visit(url_of(job)).text
    assert 'message "no price" lookup false extra { "sku": "Ä-1" }' in text
    assert "Traceback (most recent call last):" in text
    assert "ValueError: no price" in text


def test_a_job_is_retried_or_run_now_from_its_page(visit):
    failed = failed_job()
    scheduled = Flaky(delay=LATER).enqueue()
    drain(raise_errors=False)
    assert visit(url_of(failed)).buttons == ["retry", "delete_selected"]
    assert visit(url_of(scheduled)).buttons == ["run_now", "delete_selected"]

    visit(url_of(failed)).press("retry")
    assert states() == ["ready", "scheduled"]
    visit(url_of(scheduled)).press("run_now")

    assert states() == ["ready", "ready"]
    assert history() == [(str(failed.pk), "Retried."), (str(scheduled.pk), "Made due.")]


def test_retrying_all_matching_keeps_to_the_filter(visit):
    enqueue_many([Raise(), Raise()], queue="mail")
    failed_job()
    assert "Retried 2 jobs." in visit(f"{JOBS}?queue=mail").press("retry").confirm().text
    assert states() == ["ready", "ready", "failed"]


def test_an_action_that_fits_none_of_the_jobs_says_so(visit):
    job = Noop().enqueue()
    assert "None of those jobs has failed." in visit(JOBS).run("retry", job).text
    assert "None of those jobs is scheduled." in visit(JOBS).run("run_now", job).text
    assert history() == []


def test_deleting_all_matching_asks_and_spares_running_and_newer_jobs(visit):
    other = Noop().enqueue(queue="mail")
    group = group_of(*noops(4))
    [running] = start_jobs(1, register_worker())

    question = visit(f"{JOBS}?queue=default").press("delete_selected")
    assert "Delete 3 jobs?" in question.text
    assert "1 job is running and cannot be deleted." in question.text
    assert JobRecord.objects.count() == 5
    newer = Noop().enqueue()

    assert "Deleted 3 jobs." in question.confirm().text
    assert set(JobRecord.objects.values_list("pk", flat=True)) == {other.pk, running.id, newer.pk}
    assert group.progress().cancelled == 3
    assert len(history()) == 3


def test_a_filter_that_has_stopped_matching_deletes_nothing(visit):
    job = failed_job()
    question = visit(f"{JOBS}?error_type=builtins.ValueError").press("delete_selected")
    JobRecord.objects.filter(pk=job.pk).update(error_type="")
    assert "Nothing was deleted" in question.confirm().text
    assert states() == ["failed"]


def test_ticked_jobs_are_deleted_after_a_question(visit):
    ticked, kept = Noop().enqueue(), Noop().enqueue()
    visit(JOBS).run("delete_selected", ticked).confirm()
    assert JobRecord.objects.get() == kept


def test_a_job_with_no_history_is_said_to_be_gone(visit, settings):
    settings.JOBGROUPS = {"KEEP_HISTORY": timedelta(0)}
    job = Noop().enqueue()
    drain()
    assert "That job is gone: it has succeeded" in visit(url_of(job)).text


def test_a_job_names_its_tenant_unless_its_metadata_cannot_be_loaded(visit, settings):
    settings.JOBGROUPS = {"CARRY": [f"{samples.__name__}.tenant"]}
    with samples.acting_for("acme"):
        job = Noop().enqueue()
    assert "Tenant acme" in visit(url_of(job)).text
    JobRecord.objects.update(metadata="{")
    assert "Tenant" not in visit(url_of(job)).text
