"""Sentry patches much of the standard library for good, so only other processes start it."""

import json
from contextlib import nullcontext
from datetime import timedelta

import pytest
import sentry_sdk
from django.core.exceptions import ValidationError
from django.db import DataError, connection
from django.db.models.functions import Now

from django_jobgroups.backend import as_job
from django_jobgroups.models import JobRecord, Schedule
from tests.backend import examples
from tests.backend.framework import tasks_setting
from tests.reports import leaks, troubles
from tests.support.internals import database, sentry

YESTERDAY = Now() - timedelta(hours=25)


def test_the_recipe_reports_each_error_once(jobworker, settings, tmp_path):
    settings.TASKS = tasks_setting(timeout=timedelta(seconds=1))
    jobs = [
        troubles.AlwaysRaises(),
        troubles.RaisesAsynchronously(),
        troubles.HasABrokenHook(),
        troubles.Snoozes(),
        troubles.Succeeds(),
    ]
    twice, asynchronous, hooked, *_ = [job.enqueue().pk for job in jobs]
    failing, hanging = (as_job(task).enqueue().pk for task in (examples.explode, examples.hang))
    unloadable = troubles.Succeeds().enqueue().pk
    JobRecord.objects.filter(pk=unloadable).update(arguments="[", unknown_since=YESTERDAY)

    worker = jobworker(
        *("--burst", "--threads", 2),
        settings={"TASKS": settings.TASKS},
        env={
            "TEST_JOB_MODULES": f"{__name__} tests.reports.sentry_project",
            "REPORT": str(report := tmp_path / "events.json"),
        },
    )
    assert worker.wait() == 0

    events = list(map(json.loads, report.read_text().splitlines()))
    # An unloadable job gets no attempt, and so no tags.
    [untagged] = [event for event in events if "tags" not in event]
    assert untagged["exception"]["values"][-1]["type"] == "InvalidArguments"
    events.remove(untagged)
    reported = [
        (int(event["tags"]["job.id"]), int(event["tags"]["job.attempt"]), error["type"])
        for event in events
        for error in event["exception"]["values"][-1:]
    ]
    assert sorted(reported) == [
        (twice, 1, "ValueError"),
        (twice, 2, "ValueError"),
        (asynchronous, 1, "PermanentError"),
        (hooked, 1, "KeyError"),
        (hooked, 1, "PermanentError"),
        (failing, 1, "ValueError"),
        (hanging, 1, "JobTimeout"),
    ]
    for event in events:
        assert event["transaction"] == event["tags"]["job.name"]
        assert event["transaction"].startswith("tests.")
        assert ("customer" in event["tags"]) == event["transaction"].endswith("AlwaysRaises")


def test_it_can_report_only_the_jobs_that_fail_for_good(jobworker, tmp_path):
    troubles.AlwaysRaises().enqueue()
    env = {
        "TEST_JOB_MODULES": f"{__name__} tests.reports.sentry_project",
        "REPORT": str(report := tmp_path / "events.json"),
        "RECIPE": "job_failed",
    }
    assert jobworker("--burst", env=env).wait() == 0
    [event] = map(json.loads, report.read_text().splitlines())
    assert int(event["tags"]["job.attempt"]) == 2


@pytest.mark.parametrize("recipe", ["job_errored", ""], ids=["recipe", "init only"])
def test_no_event_holds_a_secret(jobworker, settings, tmp_path, recipe):
    settings.TASKS = tasks_setting()
    leaks.Charge(api_token=leaks.SECRET).enqueue()
    leaks.Charge(api_token=leaks.SECRET, padding="x" * 10_000).enqueue()
    leaks.sign_in.enqueue("ann", leaks.SECRET)
    unloadable = leaks.Charge(api_token="").enqueue().pk
    JobRecord.objects.filter(pk=unloadable).update(
        arguments=json.dumps({"padding": ["--password", leaks.SECRET], "api_token": leaks.SECRET}),
        unknown_since=YESTERDAY,
    )

    worker = jobworker(
        *("--burst", "--threads", 1),
        settings={"TASKS": settings.TASKS},
        env={
            "TEST_JOB_MODULES": f"{__name__} tests.reports.sentry_project",
            "REPORT": str(report := tmp_path / "events.json"),
            "RECIPE": recipe,
        },
    )
    assert worker.wait() == 0

    assert leaks.SECRET not in report.read_text()
    assert leaks.SECRET not in worker.output
    events = list(map(json.loads, report.read_text().splitlines()))
    errors = [event["exception"]["values"][-1] for event in events]
    assert [e["type"] for e in errors] == ["Refused", "Refused", "ValueError", "InvalidArguments"]
    assert errors[0]["value"] == "******** was refused"
    variables = errors[0]["stacktrace"]["frames"][-1]["vars"]
    assert variables["self"] == "Charge(api_token='********', padding='')"
    assert variables["copied"] == ["'kept'", "'********'"]
    assert "Trying ********" in [crumb["message"] for crumb in events[0]["breadcrumbs"]["values"]]
    assert events[0]["extra"]["is_refusal"] is True


@pytest.mark.parametrize(
    ("project", "recipe"),
    [("sentry_project", "job_errored"), ("sentry_project", ""), ("late_sentry_project", "")],
    ids=["recipe", "init only", "late init"],
)
def test_nothing_else_that_is_sent_holds_a_secret(jobworker, tmp_path, project, recipe):
    leaks.Query(api_token=leaks.SECRET).enqueue()
    leaks.Query(api_token="of-the-next-job").enqueue()
    env = {
        "TEST_JOB_MODULES": f"tests.reports.{project}",
        "REPORT": str(report := tmp_path / "events.json"),
        "ENVELOPES": str(envelopes := tmp_path / "envelopes"),
        "RECIPE": recipe,
    }
    assert jobworker("--burst", "--threads", 1, env=env).wait() == 0

    sent = envelopes.read_text()
    assert sent.count("SELECT '********'") >= 2
    assert leaks.SECRET not in sent
    assert "of-the-next-job" not in sent
    events = map(json.loads, report.read_text().splitlines())
    message = next(event for event in events if "message" in event)
    assert message["threads"]["values"][0]["stacktrace"]["frames"][-1]["vars"]["copied"] == (
        "'********'"
    )
    if sentry_sdk.VERSION >= "3":  # Which sends these apart from events.
        for text in ("Checking", "/?q=", "Sending", '"checks"'):
            assert text in sent
        assert ("jobgroups_worker" in sent) == (not recipe)  # The manual's sampler drops these.


def passing_on(execute, sql, params, many, context):
    return execute(sql, params, many, context)


def report_of(raised):
    return sentry._process(*sentry_sdk.utils.event_from_exception(raised.value))


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_failed_query_of_the_librarys_shows_no_parameters(db, is_wrapped):
    wrapper = connection.execute_wrapper(passing_on) if is_wrapped else nullcontext()
    kept = "the caller's"
    with wrapper, pytest.raises(DataError) as raised:
        database.execute("SELECT %(text)s::text, 1 / 0 AS jobgroups_x", text=leaks.SECRET)
    cause, error = (event := report_of(raised))["exception"]["values"]
    assert cause["stacktrace"]["frames"]
    assert kept in error["stacktrace"]["frames"][0]["vars"]["kept"]
    assert leaks.SECRET not in str(event)


def test_an_error_that_passes_through_the_library_is_masked_outside_a_job(db):
    with pytest.raises(ValidationError) as raised:
        Schedule.objects.create(name="s", job="gone", arguments={"api_token": leaks.SECRET})
    masked, (unmasked, _) = report_of(raised), sentry_sdk.utils.event_from_exception(raised.value)
    assert leaks.SECRET in str(unmasked)
    assert leaks.SECRET not in str(masked)


def test_any_other_error_is_left_alone():
    with pytest.raises(ValueError, match="token") as raised:
        raise ValueError(f"token={leaks.SECRET}")
    assert leaks.SECRET in report_of(raised)["exception"]["values"][0]["value"]


SITE = """
import sentry_sdk
from django.contrib.auth.models import User
from django.core.signals import request_started
from django_jobgroups import Limit
from django_jobgroups.models import JobGroup, Schedule
from tests.reports import leaks, sentry_project
request_started.send(None)

job = leaks.Query(api_token=leaks.SECRET)
job.enqueue(limit=Limit(f"api:{leaks.SECRET}", concurrency=1))  # The first one notifies.
job.enqueue(unique_key="one")
JobGroup.objects.create(on_completion_job=job).enqueue_many([job, job])
arguments = {"api_token": leaks.SECRET}
name = "tests.reports.leaks.Query"
Schedule.objects.create(name=name, job=name, cron="@daily", arguments=arguments)
User.objects.filter(username="-".join(["the", "sites", "own"])).exists()
del job, arguments
sentry_sdk.capture_message("Enqueued.")
print(b"".join(sentry_project.envelopes).decode())
"""


def test_a_site_sends_no_parameters_of_the_librarys_queries(manage):
    site = manage("shell", "-c", SITE, env={"RECIPE": ""})
    assert site.wait() == 0
    assert "jobgroups_job" in site.output
    assert "SELECT pg_notify" in site.output
    assert leaks.SECRET not in site.output
    assert ("the-sites-own" in site.output) == (sentry_sdk.VERSION >= "3")
