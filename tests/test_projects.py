"""The ways in which real projects are set up."""

from contextlib import suppress
from datetime import datetime, timedelta

import pytest
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import IntegrityError, ProgrammingError, connection, transaction
from django.db.backends.postgresql.psycopg_any import IsolationLevel
from django.http import HttpResponse
from django.urls import path

from django_jobgroups import Job, current_job, hooks
from django_jobgroups.models import JobGroup, JobRecord
from tests.support.processes import database_settings
from tests.testapp.jobs import Flaky, Noop, Note
from tests.testapp.models import Account, Event, note, notes


class Rename(Job):
    account: Account

    class Meta:
        atomic = True
        keep_result = True

    def perform(self) -> str:
        current_job().group.enqueue(Flaky())
        return self.account.name


class Finish(Job):
    def perform(self):
        group = current_job().group
        note(f"finished {list(group.results())} {group.progress().succeeded}")


def start_pipeline():
    """Called in a project with other settings than the tests'."""
    with JobGroup.objects.open(blocked=True, on_completion_job=Finish()) as group:
        group.enqueue(Rename(account=Account.objects.create(name="acme")))
    group.unblock()
    with JobGroup.objects.open(after=[group]) as later:
        later.enqueue(Note(label="later"), run_after=datetime.now().astimezone())


@pytest.fixture
def run_pipeline(manage, jobworker):
    def run(**settings):
        code = f"from {__name__} import *; start_pipeline()"
        assert manage("shell", "-c", code, settings=settings).wait() == 0
        assert jobworker("--burst", settings=settings).wait() == 0
        assert sorted(notes()) == ["finished ['acme'] 2", "flaky", "later"]

    return run


def test_without_time_zone_support(run_pipeline, settings):
    run_pipeline(USE_TZ=False, TIME_ZONE="Asia/Tokyo")
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Tokyo"
    soon = datetime.now() + timedelta(minutes=5)
    record = Noop().enqueue(run_after=soon)
    assert (record.state, record.run_after) == ("scheduled", soon)


def test_with_server_side_binding(run_pipeline):
    options = {**connection.settings_dict["OPTIONS"], "server_side_binding": True}
    run_pipeline(DATABASES={"default": database_settings(OPTIONS=options)})


class ReplicaRouter:
    """Sends reads to a replica that is down, except those of the tests' own notes."""

    def db_for_read(self, model, **hints):
        return "default" if model._meta.model_name == "event" else "replica"

    def db_for_write(self, model, **hints):
        return "default"


def test_with_a_read_replica_router(run_pipeline):
    run_pipeline(
        DATABASES={"default": database_settings(), "replica": database_settings(NAME="down")},
        DATABASE_ROUTERS=[f"{__name__}.ReplicaRouter"],
    )


def test_with_a_database_of_its_own(run_pipeline, manage):
    name = f"{connection.settings_dict['NAME']}_jobs"
    settings = {
        "DATABASES": {"default": database_settings(), "jobs": database_settings(NAME=name)},
        "JOBGROUPS": {"DATABASE": "jobs"},
    }
    with connection.cursor() as cursor:
        cursor.execute(f'CREATE DATABASE "{name}"')
        try:
            migrate = ["migrate", "django_jobgroups", "--database", "jobs"]
            assert manage(*migrate, settings=settings).wait() == 0
            run_pipeline(**settings)
            assert not JobGroup.objects.exists()
            assert manage(*migrate[:2], "zero", *migrate[2:], settings=settings).wait() == 0
        finally:
            cursor.execute(f'DROP DATABASE "{name}" WITH (FORCE)')


def start_import(request):
    with JobGroup.objects.open() as group:
        group.enqueue(Noop())
    group.cancel()
    if "fail" in request.GET:
        raise ValueError
    return HttpResponse()


urlpatterns = [path("", start_import)]


@pytest.mark.urls(__name__)
def test_with_atomic_requests(transactional_db, client, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    with pytest.raises(ValueError):  # noqa: PT011
        client.get("/?fail")
    assert not JobGroup.objects.exists()
    client.get("/")
    assert JobGroup.objects.get().state == "cancelled"
    assert not JobRecord.objects.exists()


@pytest.mark.parametrize("field", ["AutoField", "BigAutoField"])
def test_the_migration_is_complete_whatever_the_default_key(manage, field):
    settings = {"DEFAULT_AUTO_FIELD": f"django.db.models.{field}"}
    assert manage("makemigrations", "--check", "django_jobgroups", settings=settings).wait() == 0


def test_missing_migrations_are_named(db):
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE jobgroups_job RENAME TO elsewhere")
    with pytest.raises(ProgrammingError, match=r"manage\.py migrate"), transaction.atomic():
        Noop().enqueue()


def test_another_kind_of_database_is_named(monkeypatch):
    monkeypatch.setattr(connection, "vendor", "other")
    with pytest.raises(ImproperlyConfigured, match="needs PostgreSQL"):
        Noop().enqueue()


@pytest.mark.parametrize(
    ("jobgroups", "message"),
    [
        ({"WORKER_TIMOUT": timedelta(1)}, "unknown setting 'WORKER_TIMOUT'"),
        ({"WORKER_TIMEOUT": 30}, "WORKER_TIMEOUT must be a timedelta"),
        ({"POLL_INTERVAL": timedelta(0)}, "POLL_INTERVAL must be longer than zero"),
        ({"KEEP_FINISHED": timedelta(-1)}, "KEEP_FINISHED must not be negative"),
        ({"DATABASE": "jobs"}, "DATABASE is 'jobs', which is not in DATABASES"),
        ({"LISTEN_DATABASE": "direct"}, "LISTEN_DATABASE is 'direct'"),
        ({"RATE_LIMITS": ["50/s"]}, "RATE_LIMITS must be a dict"),
        *[
            ({"RATE_LIMITS": {"mail": rate}}, f"RATE_LIMITS['mail'] is {rate!r}")
            for rate in ("50", "0/s", "5/w", "1.5/s", 50)
        ],
        ([], "the setting must be a dict"),
    ],
)
def test_check_names_a_bad_setting(settings, jobgroups, message):
    settings.JOBGROUPS = jobgroups
    [error] = checks.run_checks(tags=["jobgroups"])
    assert message in error.msg


@pytest.mark.parametrize(
    ("level", "meant"),
    [(1, "READ_COMMITTED"), (2, "REPEATABLE_READ"), (3, "SERIALIZABLE"), (4, "READ_UNCOMMITTED")],
)
def test_check_refuses_psycopg2s_isolation_levels(monkeypatch, level, meant):
    options = {}
    monkeypatch.setitem(connection.settings_dict, "OPTIONS", options)
    options["isolation_level"] = level
    [error] = checks.run_checks(tags=["jobgroups"])
    assert error.is_serious()
    assert f"write IsolationLevel.{meant}" in error.hint
    options["isolation_level"] = IsolationLevel(level)
    assert checks.run_checks(tags=["jobgroups"]) == []


class InOtherTransaction(Job):
    class Meta:
        atomic = True

    @hooks.around_job_attempt
    def as_tenant(self):
        with transaction.atomic(using="other"):
            yield

    def perform(self):
        Event.objects.using("other").create(label="work")
        with suppress(IntegrityError):
            Event.objects.using("other").create(label=None)


def test_an_atomic_job_whose_work_on_another_database_is_lost_has_not_succeeded(jobworker):
    InOtherTransaction().enqueue()
    databases = {"default": database_settings(), "other": database_settings()}
    assert jobworker("--burst", settings={"DATABASES": databases}).wait() == 0
    assert "was caught inside a transaction" in JobRecord.objects.get().last_error
