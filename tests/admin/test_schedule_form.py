import re
from dataclasses import dataclass
from datetime import timedelta

import pytest
from django.db import connection
from hypothesis import given, strategies

from django_jobgroups import Job
from django_jobgroups.models import JobRecord, Schedule
from django_jobgroups.testing import drain, enqueued
from django_jobgroups.utils import durations
from tests.admin.pages import OVERVIEW, SCHEDULES, url_of
from tests.schedule.test_stored import billing, post
from tests.testapp.jobs import Note
from tests.testapp.models import Account

FIELDS = {
    "name": "nightly",
    "job": "tests.testapp.jobs.Note",
    "cron": "30 2 * * *",
    "timezone": "Asia/Tokyo",
    "arguments": '{"label": "old"}',
    "enabled": "on",
    "overlap": "on",
}


def errors_of(page):
    return page.response.context["adminform"].form.errors


@pytest.fixture
def page(visit):
    post(visit(f"{SCHEDULES}add/"), **FIELDS)
    return visit(url_of(Schedule.objects.get()))


@pytest.mark.parametrize(
    ("typed", "messages"),
    [
        (
            {"cron": "61 * * * *", "job": "Note", "timezone": "Tokyo", "priority": 999},
            {
                "cron": "its minute is not valid",
                "job": "Did you mean tests.testapp.jobs.Note?",
                "timezone": "is not a time zone",
                "priority": "between -100 and 100",
            },
        ),
        ({"cron": "", "every": "15"}, {"every": "Give a number with its unit"}),
        ({"every": "1 h", "name": ""}, {"every": "not both", "name": "required"}),
        (
            {"arguments": "{label: 1}", "expires_after": "1:00"},
            {"arguments": "as in", "expires_after": "unit"},
        ),
        (
            {"arguments": '{"lable": "a"}', "cron": ""},
            {"arguments": "“label” is missing. The job has no argument “lable”", "cron": "either"},
        ),
    ],
)
def test_each_mistake_is_at_its_field_and_none_is_made_up(visit, typed, messages):
    errors = errors_of(post(visit(f"{SCHEDULES}add/"), **{**FIELDS, **typed}))
    assert errors.keys() == messages.keys()
    assert all(text in " ".join(errors[field]) for field, text in messages.items())


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *((text, 900) for text in ["15 minutes", "15min", "every 15 Mins", "0.25 h", "00:15:00"]),
        *((text, 5400) for text in ["1h30m", "1 hour and 30 minutes", "1 hour, 30 minutes"]),
        *((text, None) for text in ["15", "1:00", "1h 30", "1 month", "1M", "-5 s", "1,5 h", "h"]),
    ],
)
def test_a_duration_needs_its_unit(text, seconds):
    assert durations.parse(text) == (seconds and timedelta(seconds=seconds))


@given(strategies.timedeltas(timedelta(0), timedelta(days=36_500)))
def test_a_duration_is_read_back_as_it_was_shown(span):
    assert durations.parse(durations.in_words(span)) == span


def test_it_offers_the_jobs_and_gives_times_in_the_entrys_zone(page):
    assert "tests.testapp.jobs.Note(label: str" in page.text
    assert page.text.count("02:30:00 JST") == 5


def test_run_now_saves_first_runs_once_and_links_the_run(page, visit):
    edited = {**FIELDS, "arguments": '{"label": "new"}', "_run": "run_now"}
    first, second = post(page, **edited), post(page, **edited)
    assert (first.url, "was not run again" in second.text) == (page.url, True)
    assert enqueued(Note) == [Note(label="new")]
    job = JobRecord.objects.get()
    drain()
    for shown in (visit(page.url), visit(SCHEDULES)):
        assert (f"Job #{job.pk} succeeded" in shown.text, url_of(job) in shown.links) == (
            True,
            True,
        )
    post(visit(page.url), **edited)
    assert len(enqueued(Note)) == 1


def test_a_double_click_in_the_list_runs_it_once(page, visit):
    listed = visit(SCHEDULES)
    for _ in range(2):
        listed.run("run_now", Schedule.objects.get())
    assert JobRecord.objects.count() == 1


def test_an_old_form_saves_only_what_was_changed_in_it(page):
    Schedule.objects.update(enabled=False, timezone="UTC")
    post(page, **{**FIELDS, "queue": "mail"})
    assert Schedule.objects.values_list("enabled", "timezone", "queue").get() == (
        False,
        "UTC",
        "mail",
    )
    refused = post(page, **{**FIELDS, "timezone": "Europe/Oslo"})
    assert "Somebody else has changed this" in errors_of(refused)["timezone"][0]


def test_a_broken_entry_is_shown_as_such_everywhere_and_can_be_switched_off(visit):
    schedule = billing()
    Account.objects.all().delete()
    page = visit(url_of(schedule))
    assert visit(f"{SCHEDULES}?state=broken").rows == [schedule.pk]
    for shown in (page, visit(SCHEDULES), visit(OVERVIEW)):
        assert "broken" in shown.text
        assert not re.search(r"\d\d:\d\d:\d\d UTC", shown.text)
    form = page.response.context["adminform"].form
    unchanged = {field.name: field.value() or "" for field in form if field.name != "enabled"}
    assert "State: broken" in post(page, **{**unchanged, "queue": "a,b"}).text
    post(page, **unchanged)
    assert Schedule.objects.get().enabled is False


class Unlimited(Job):
    def limited_by(self):
        raise KeyError("plan")

    def perform(self): ...


def test_whatever_enqueueing_raises_is_a_message(visit):
    schedule = Schedule.objects.create(name="a", job=f"{__name__}.Unlimited", cron="@daily")
    assert "“a” cannot run: 'plan'" in visit(SCHEDULES).run("run_now", schedule).text


def test_an_old_page_runs_no_job_that_it_has_not_shown(page, visit):
    listed = visit(SCHEDULES)
    Schedule.objects.update(arguments={"label": "other"}, enabled=False)
    actions = [listed.run(action, Schedule.objects.get()) for action in ("run_now", "switch_on")]
    for after in (*actions, post(page, **FIELDS, _run="1")):
        assert "was not started: its job or arguments changed" in after.text
        assert "Switched on." not in after.text
    assert (JobRecord.objects.count(), Schedule.objects.get().enabled) == (0, False)


class Connect(Unlimited):
    password: str


def test_a_secret_is_masked_in_the_error_that_a_worker_has_noted(visit, log_in):
    schedule = Schedule.objects.create(
        name="a", job=f"{__name__}.Connect", cron="@daily", arguments={"password": "hunter2222"}
    )
    Schedule.objects.update(error="KeyError: 'hunter2222'")
    for url in (SCHEDULES, url_of(schedule)):
        shown = visit(url, log_in("view_schedule"))
        assert ("KeyError: '********'" in shown.text, "hunter" in shown.html) == (True, False)


class Pay(Job):
    account: Account

    def perform(self): ...


@dataclass
class Login:
    password: str

    def __post_init__(self):
        raise KeyError(self.password)


class Dial(Job):
    login: Login

    def perform(self): ...


@pytest.fixture
def accounts_out_of_sight(visit):
    """As a tenant's table is, from the public schema."""
    connection.cursor().execute("ALTER TABLE testapp_account RENAME TO out_of_sight")
    yield
    connection.cursor().execute("ALTER TABLE out_of_sight RENAME TO testapp_account")


@pytest.mark.usefixtures("accounts_out_of_sight")
@pytest.mark.parametrize(
    ("job", "arguments", "cause"),
    [
        ("Pay", '{"account": 1}', 'ProgrammingError: relation "testapp_account" does not exist'),
        ("Dial", '{"login": {"password": "hunter2222"}}', "KeyError('********')"),
    ],
)
def test_any_error_in_loading_the_arguments_is_the_forms(visit, job, arguments, cause):
    typed = FIELDS | {"job": f"{__name__}.{job}", "arguments": arguments}
    after = post(visit(f"{SCHEDULES}add/"), **typed)
    [message] = errors_of(after)["arguments"]
    assert message.endswith(cause)
    assert not Schedule.objects.exists()


def test_a_broken_entry_in_the_settings_is_shown_whatever_its_arguments(visit, settings):
    arguments = {"password": {(1, 2): "not JSON"}}
    entry = {"job": f"{__name__}.Connect", "cron": "@daily", "arguments": arguments}
    settings.JOBGROUPS = {"SCHEDULE": {"odd": entry}}
    assert "broken" in visit(SCHEDULES).text


def test_an_old_form_switches_on_no_job_that_it_has_not_shown(page, visit):
    Schedule.objects.update(enabled=False)
    shown_as_off = visit(page.url)
    Schedule.objects.update(arguments={"label": "other"})
    after = post(shown_as_off, **FIELDS)
    assert Schedule.objects.get().enabled is False
    assert "changed after your page loaded" in errors_of(after)["enabled"][0]
