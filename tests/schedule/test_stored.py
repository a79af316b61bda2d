"""Intervals, overlap, entries in the database, and their admin."""

import re
from datetime import timedelta

import pytest
from django.core.exceptions import ValidationError
from django.db import connection
from django.db.models.functions import Now

from django_jobgroups import Job, signals
from django_jobgroups.models import JobRecord, Schedule, ScheduleSlot
from django_jobgroups.schedule import upcoming
from django_jobgroups.testing import drain, enqueued
from tests.admin.pages import SCHEDULES, history, url_of
from tests.carriers import samples
from tests.schedule.shortcuts import fire
from tests.support.internals import operating
from tests.support.waiting import eventually
from tests.testapp.jobs import Note
from tests.testapp.models import Account, note, notes

pytestmark = pytest.mark.django_db

HOUR = timedelta(hours=1)
NOTE = {"job": "tests.testapp.jobs.Note", "arguments": {"label": "fired"}}


class Bill(Job):
    account: Account
    password: str = ""

    def perform(self):
        note(self.account.name)


def stored(name="hourly", **changes):
    return Schedule.objects.create(name=name, **{**NOTE, "every": HOUR, **changes})


def billing(**arguments):
    account = Account.objects.create(name="acme")
    arguments = {"account": str(account.pk), **arguments}
    return stored("billing", job=f"{__name__}.Bill", arguments=arguments)


def fire_after(hours):
    """As if that much time had passed."""
    then = Now() - timedelta(hours=hours)
    ScheduleSlot.objects.update(fired_until=then)
    Schedule.objects.update(fired_until=then, due_at=then)
    fire()


@pytest.fixture(params=["settings", "database"])
def schedule(request, settings):
    def schedule(**changes):
        if request.param == "settings":
            settings.JOBGROUPS = {"SCHEDULE": {"hourly": {**NOTE, "every": HOUR, **changes}}}
        else:
            stored(**changes)
        fire()

    return schedule


def test_an_interval_fires_once_for_the_time_that_has_passed(schedule):
    schedule(expires_after=HOUR, queue="reports")
    assert enqueued(Note) == []
    fire_after(5.5)
    fire()
    record = JobRecord.objects.get()
    assert (record.queue, bool(record.expires_at)) == ("reports", True)
    [entry] = upcoming()
    assert abs(entry.next_run - record.enqueued_at - HOUR / 2) < timedelta(minutes=1)


@pytest.mark.parametrize(("overlap", "runs"), [(True, 3), (False, 2)])
def test_without_overlap_a_slot_is_skipped_while_the_last_job_is_there(schedule, overlap, runs):
    schedule(overlap=overlap)
    for _ in range(2):
        fire_after(1.5)
    drain()
    fire_after(1.5)
    drain()
    assert len(notes()) == runs


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"every": None}, "either cron or every"),
        ({"cron": "@daily"}, "not both"),
        ({"every": None, "cron": "61 * * * *"}, "minute"),
        ({"every": timedelta(milliseconds=1)}, "a second or more"),
        ({"timezone": "Mars/Olympus"}, "not a time zone"),
        ({"job": "os.system"}, "No job has the name"),
        ({"arguments": {"label": 1}}, "“label” must be text in quotes"),
        ({"arguments": {"label": "a", "lable": "b"}}, "no argument “lable”"),
        ({"arguments": []}, "arguments by name"),
        ({"priority": 1000}, "priority"),
    ],
)
def test_a_bad_entry_is_not_saved(changes, message):
    with pytest.raises(ValidationError, match=message):
        stored(**changes)
    assert not Schedule.objects.exists()


def test_a_changed_or_switched_entry_makes_up_for_nothing():
    schedule = stored()
    fire()
    for change in ({"every": 2 * HOUR}, {"enabled": False}, {"enabled": True}):
        Schedule.objects.update(fired_until=Now() - 9 * HOUR)
        vars(schedule).update(change)
        schedule.save()
        fire()
    assert enqueued(Note) == []


@pytest.mark.django_db(transaction=True)
def test_an_error_does_not_cost_a_new_entry_its_first_run(monkeypatch):
    stored()
    with monkeypatch.context() as patch:
        patch.setattr(Note, "on_enqueue", lambda self: 1 / 0)
        fire_after(1.5)
    assert Schedule.objects.get().error.startswith("ZeroDivisionError")
    assert drain(advance=timedelta(minutes=5)) == 1


@pytest.mark.django_db(transaction=True)
def test_an_error_that_repeats_a_secret_is_masked(monkeypatch, caplog):
    billing(password="hunter2222")
    monkeypatch.setattr(Bill, "limited_by", lambda self: {}[self.password])
    fire_after(1.5)
    assert Schedule.objects.get().error == "KeyError: '********'"
    assert ("did not fire" in caplog.text, "hunter" in caplog.text) == (True, False)


def upsert(**changes):
    entry = Schedule(name="hourly", **{**NOTE, "every": HOUR, **changes})
    Schedule.objects.bulk_create(
        [entry], update_conflicts=True, unique_fields=["name"], update_fields=[*changes]
    )


def test_an_entry_follows_the_times_that_bulk_create_gives_it():
    stored(every=1000 * HOUR)
    fire()
    upsert(every=HOUR)
    assert drain(advance=2.5 * HOUR) == 2


def test_an_entry_that_bulk_create_switches_on_makes_up_for_nothing():
    stored()
    fire()
    upsert(enabled=False)
    drain(advance=9 * HOUR)
    upsert(enabled=True)
    assert drain(advance=HOUR / 2) == 0


def test_an_entry_in_the_settings_never_runs_as_the_tenant_of_whoever_starts_it(settings):
    settings.JOBGROUPS = {"CARRY": [f"{samples.__name__}.tenant"], "SCHEDULE": {"a": samples.ENTRY}}
    [(entry, _)] = operating.in_settings()
    with samples.acting_for("acme"):
        operating.run_now(entry)
        drain(advance=HOUR)
    assert notes() == ["ran as None"] * 2


@pytest.mark.parametrize("first_to_end", [0, 1, 2])
def test_runs_by_hand_let_no_scheduled_run_overlap(schedule, first_to_end):
    schedule(overlap=False)
    fire_after(1)
    entries = [each.entry() for each in Schedule.objects.all()]
    [entry] = entries or [entry for entry, _ in operating.in_settings()]
    ids = [JobRecord.objects.get().pk, operating.run_now(entry), operating.run_now(entry)]
    for job_id in ids[first_to_end:] + ids[:first_to_end]:
        fire_after(1)
        assert not JobRecord.objects.exclude(pk__in=ids).exists()
        JobRecord.objects.filter(pk=job_id).delete()
    fire_after(1)
    assert JobRecord.objects.count() == 1


def test_saving_a_stale_instance_fires_no_slot_twice():
    schedule = stored()
    fire()
    Schedule.objects.update(fired_until=Now() - 1.5 * HOUR, due_at=Now())
    schedule.refresh_from_db()
    fire()
    schedule.queue = "other"
    schedule.save()
    fire()
    assert len(enqueued(Note)) == 1


def test_one_that_has_gone_bad_is_shown_and_stops_no_other(visit):
    bad = billing()
    stored()
    fire()
    Account.objects.all().delete()
    fire_after(1.5)
    assert len(enqueued(Job)) == 1
    bad.refresh_from_db()
    assert "no longer exists" in bad.error
    assert "broken" in visit(SCHEDULES).text
    bad.enabled = False
    bad.save()
    assert [entry.name for entry in upcoming()] == ["hourly"]


def test_running_workers_follow_a_new_entry_and_fire_each_slot_once(jobworker):
    for worker in [jobworker(), jobworker()]:
        worker.wait_for_output("Started")
    schedule = stored(every=timedelta(seconds=1))
    created_at = Schedule.objects.get().due_at
    eventually(lambda: len(notes()) >= 3)
    Schedule.objects.update(enabled=False)
    eventually(lambda: not JobRecord.objects.exists())
    schedule.refresh_from_db()
    assert len(notes()) <= round((schedule.fired_until - created_at).total_seconds()) + 1


def post(page, **data):
    return page._post(page.forms[-1], **data)


def test_the_form_checks_the_arguments_and_shows_the_next_runs(visit):
    form = {"name": "nightly", "job": NOTE["job"], "cron": "30 2 * * *", "enabled": "on"}
    refused = post(visit(f"{SCHEDULES}add/"), **form, arguments='{"label": 1}')
    assert "must be text in quotes, not a whole number" in refused.text
    saved = post(refused, **form, arguments='{"label": "a"}')
    assert "It runs next at" in saved.text
    assert visit(url_of(Schedule.objects.get())).text.count(" 02:30") == 5


def test_a_viewer_sees_no_secret_and_can_do_nothing(visit, log_in):
    schedule, viewer = billing(password="hunter2222"), log_in("view_schedule")
    assert "hunter" not in visit(url_of(schedule), viewer).html
    assert viewer.get(f"{SCHEDULES}?arguments__icontains=hunter").status_code == 400
    assert "run_now" not in visit(SCHEDULES, viewer).html
    assert log_in("view_jobrecord", "run_now_jobrecord").get(SCHEDULES).status_code == 403


def test_the_form_shows_for_whom_an_entry_fires(visit, connect):
    secret = {"tenant": "globex", "api_token": "hunter2222"}
    connect(signals.job_enqueuing, lambda metadata, **kwargs: metadata.update(secret))
    page = visit(url_of(billing()))
    assert 'tenant="globex"' in page.text
    assert "hunter" not in page.html


def test_running_and_switching_an_entry_in_the_database(visit):
    schedule = billing()
    visit(SCHEDULES).run("switch_off", schedule)
    assert upcoming() == []
    assert "Enqueued 1 job" in visit(SCHEDULES).run("run_now", schedule).text
    drain()
    assert notes() == ["acme"]
    assert len(history()) == 2


def test_running_and_switching_an_entry_in_the_settings(visit, log_in, settings):
    settings.JOBGROUPS = {"SCHEDULE": {"a & b": {**NOTE, "every": HOUR}}}
    post(visit(SCHEDULES), order="off")
    fire_after(1.5)
    assert enqueued(Note) == upcoming() == []
    post(visit(SCHEDULES), order="run")
    post(visit(SCHEDULES), order="on")
    fire()
    assert (len(enqueued(Note)), len(upcoming())) == (1, 1)
    page = visit(SCHEDULES, log_in("view_schedule"))
    assert page.client.post(SCHEDULES, {**page.forms[-1].hidden, "order": "run"}).status_code == 403


@pytest.mark.parametrize("label", [object(), "\0", "\ud800", float("nan")])
def test_arguments_that_json_cannot_hold_are_refused(label):
    with pytest.raises(ValidationError, match="Give plain JSON"):
        stored(arguments={"label": label})
    assert stored(arguments={"label": r"\u0000"})


def test_the_form_takes_empty_arguments_and_an_entry_runs_from_its_page(admin_client):
    form = {"name": "new", "job": "tests.testapp.jobs.Noop", "cron": "@daily", "arguments": ""}
    assert admin_client.post(f"{SCHEDULES}add/", form).status_code == 302
    schedule = Schedule.objects.get(arguments={})
    assert 'value="run_now"' in admin_client.get(url_of(schedule)).content.decode()
    admin_client.post(SCHEDULES, {"action": "run_now", "_selected_action": schedule.pk})
    assert JobRecord.objects.get().name == schedule.job


def test_an_entry_of_the_settings_that_is_off_is_not_even_locked(visit, settings):
    settings.JOBGROUPS = {"SCHEDULE": {"off": {**NOTE, "every": HOUR}}}
    post(visit(SCHEDULES), order="off")
    versions = "SELECT xmin::text, xmax::text FROM jobgroups_schedule"
    before = connection.cursor().execute(versions).fetchall()
    fire()
    assert connection.cursor().execute(versions).fetchall() == before


def test_the_list_names_each_entrys_tenant(visit, settings):
    stored("everyone's")
    assert "no tenant" not in visit(SCHEDULES).text
    settings.JOBGROUPS = {"CARRY": [f"{samples.__name__}.tenant"]}
    with samples.acting_for("acme"):
        stored("their own")
    assert re.search("everyone's .* no tenant .*their own .* acme", visit(SCHEDULES).text)
