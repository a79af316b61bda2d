from datetime import timedelta

from django_jobgroups import enqueue_many
from django_jobgroups.models import JobRecord
from django_jobgroups.schedule import upcoming
from tests.admin.pages import OVERVIEW, url_of
from tests.admin.scenes import noops, register_worker, start_jobs
from tests.testapp.jobs import Noop


def test_it_shows_queues_workers_and_schedules(visit, settings):
    nightly = {"job": "tests.testapp.jobs.Noop", "cron": "30 2 1 1 *", "timezone": "Europe/Berlin"}
    settings.JOBGROUPS = {"SCHEDULE": {"yearly": nightly}}
    enqueue_many(noops(3), queue="imports")
    [running] = start_jobs(1, register_worker("imports"), "imports")
    register_worker(host="dead-host", alive=False)

    page = visit(OVERVIEW)

    assert "imports 2 1 0 0 0" in page.text
    [runnable] = [link for link in page.links if link.endswith("state=ready")]
    assert len(visit(runnable).rows) == 2
    assert "host-a, pid 4321 imports 4" in page.text
    assert "dead-host" not in page.text
    assert url_of(JobRecord(pk=running.id)) in page.links
    year = upcoming()[0].next_run.year
    assert f"30 2 1 1 * (Europe/Berlin) {year}-01-01 02:30:00 CET" in page.text


def test_it_warns_of_a_queue_with_work_and_no_worker(visit):
    for queue in ("mail", "imports"):
        Noop().enqueue(queue=queue)
    Noop().enqueue(queue="tomorrow", run_after=timedelta(days=1))
    register_worker("imports")
    register_worker("mail", alive=False)

    text = visit(OVERVIEW).text
    assert text.count("no live worker") == 1
    assert "The queue “mail” has work, and no live worker serves it." in text

    register_worker()
    assert "no live worker" not in visit(OVERVIEW).text


def test_the_admin_s_index_leads_to_it(visit):
    assert OVERVIEW in visit("/admin/").links
