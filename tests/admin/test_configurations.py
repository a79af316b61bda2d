"""The pages where the jobs have a database of their own, with ATOMIC_REQUESTS and naive times."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection
from django.test import Client

from django_jobgroups import controls
from django_jobgroups.models import JobGroup, Schedule
from tests.admin.pages import CONTROLS, GROUPS, JOBS, OVERVIEW, SCHEDULES, Page, history, url_of
from tests.admin.scenes import Raise, drained, group_of, noops, register_worker
from tests.support.processes import database_settings


@pytest.fixture
def second_database(transactional_db):
    name = f"{connection.settings_dict['NAME']}_admin"
    with connection.cursor() as cursor:
        cursor.execute(f'CREATE DATABASE "{name}"')
        yield name
        cursor.execute(f'DROP DATABASE "{name}" WITH (FORCE)')


def operate():
    """Runs in a process with those settings."""
    for app in ("auth", "admin", "sessions"):
        call_command("migrate", app, verbosity=0)
    client = Client()
    client.force_login(User.objects.create_superuser("operator"))

    def visit(url):
        return Page(client, client.get(url))

    group, later = JobGroup.objects.order_by("pk")
    assert "host-a" in visit(OVERVIEW).text
    assert "the next to run in 3 h" in visit(url_of(later)).text
    visit(GROUPS).run("block", later)
    visit(url_of(later)).press("cancel").confirm()
    visit(url_of(group.failures().get()))
    visit(JOBS).press("retry").confirm()
    visit(url_of(group)).press("cancel").confirm()
    visit(url_of(group)).press("delete_selected").confirm()
    assert len(history()) == 5
    controls.pause(queue="default")
    assert "Resumed" in visit(CONTROLS).press("resume").text
    schedule = Schedule.objects.create(name="a", job="tests.testapp.jobs.Noop", cron="@daily")
    for _ in range(2):
        assert "Enqueued 1 job" in visit(SCHEDULES).run("run_now", schedule).text
    call_command("jobgroups", "show", later.pk)


def test_jobs_in_a_database_of_their_own(manage, second_database):
    drained(Raise())
    later = group_of(*noops(1), run_after=timedelta(hours=3))
    register_worker()
    settings = {
        "DATABASES": {
            "default": database_settings(NAME=second_database, ATOMIC_REQUESTS=True),
            "jobs": database_settings(ATOMIC_REQUESTS=True),
        },
        "JOBGROUPS": {"DATABASE": "jobs"},
        "USE_TZ": False,
        "TIME_ZONE": "Asia/Tokyo",
        "ALLOWED_HOSTS": ["testserver"],
    }

    code = f"from {__name__} import operate; operate()"
    assert manage("shell", "-c", code, settings=settings).wait() == 0

    assert list(JobGroup.objects.values_list("pk", "state")) == [(later.pk, "cancelled")]
