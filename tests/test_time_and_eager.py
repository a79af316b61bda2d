"""drain(advance=) and EAGER."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction

from django_jobgroups import Job, PermanentError, Snooze, controls, enqueue_many, signals, status
from django_jobgroups.backend import task
from django_jobgroups.models import JobGroup, JobRecord, Schedule
from django_jobgroups.testing import drain, run
from tests.backend.framework import tasks_setting
from tests.support.queue import filled
from tests.support.waiting import eventually
from tests.testapp.jobs import Fail, Flaky, Note
from tests.testapp.models import note, notes

MINUTE, HOUR = timedelta(minutes=1), timedelta(hours=1)


def entry(label, **times):
    return {"job": "tests.testapp.jobs.Note", "arguments": {"label": label}, **times}


class Poll(Job):
    def perform(self):
        raise Snooze(MINUTE)


@pytest.mark.django_db
class TestAdvance:
    def test_things_happen_in_their_order_and_nothing_later_does(self):
        Note(label="40").enqueue(run_after=datetime.now(UTC) + 40 * MINUTE)
        Note(label="10").enqueue(run_after=10 * MINUTE, expires_after=MINUTE)
        Note(label="61").enqueue(run_after=61 * MINUTE)
        controls.pause(queue="mail", duration=30 * MINUTE)
        Note(label="expired").enqueue(queue="mail", expires_after=29 * MINUTE)
        Note(label="30").enqueue(queue="mail", expires_after=31 * MINUTE)
        filled(name="20", blocked=True, cancel_after=20 * MINUTE)
        Schedule.objects.create(name="stored", **entry("25n", every=25 * MINUTE))
        assert drain(advance=35 * MINUTE) + drain(advance=25 * MINUTE) == 6
        assert notes() == ["10", "20 cancelled", "25n", "30", "40", "25n"]

    @pytest.mark.parametrize("is_stored", [False, True])
    @pytest.mark.parametrize("hours", [1, 7, 24])
    def test_a_cron_fires_once_a_period_however_the_time_is_divided(
        self, settings, is_stored, hours
    ):
        far = (datetime.now(UTC) + 12 * HOUR).hour
        daily = entry("daily", cron=f"0 {far} * * *", timezone="UTC")
        if is_stored:
            Schedule.objects.create(name="daily", **daily)
        else:
            settings.JOBGROUPS = {"SCHEDULE": {"daily": daily}}
        assert sum(drain(advance=hours * HOUR) for _ in range(168 // hours)) == 7

    def test_a_schedule_that_is_made_later_has_no_past(self):
        drain(advance=100 * HOUR)
        Schedule.objects.create(name="late", **entry("late", every=HOUR))
        assert (drain(advance=59 * MINUTE), drain(advance=MINUTE)) == (0, 1)

    def test_a_retry_comes_exactly_at_its_time(self):
        Flaky(delay=HOUR).enqueue()
        assert [drain(False, advance=span) for span in (59 * MINUTE, MINUTE)] == [1, 1]

    def test_a_token_outlasts_it(self):
        token = Poll().enqueue().token
        assert (drain(advance=10.5 * MINUTE), status(token).state) == (11, "waiting")

    @pytest.mark.parametrize("options", [{"advance": 3}, {"advance": -HOUR}])
    def test_bad_input_is_named(self, options):
        with pytest.raises((TypeError, ValueError), match="advance"):
            drain(**options)


class Parent(Job):
    def perform(self):
        Note(label="child").enqueue()
        note("parent")


def add(a, b):
    return a + b


class TestEager:
    @pytest.fixture(autouse=True, params=["db", "transactional_db"])
    def _eager(self, request, settings):
        request.getfixturevalue(request.param)
        settings.JOBGROUPS, settings.TASKS = {"EAGER": True}, tasks_setting()

    def test_a_job_runs_at_once_after_its_signal_and_its_children_after_it(self, connect):
        connect(signals.job_enqueued, lambda sender, **kwargs: note(sender.__name__))
        Parent().enqueue()
        assert notes() == ["Parent", "Note", "parent", "child"]

    def test_it_waits_for_the_codes_own_blocks(self):
        with transaction.atomic():
            with transaction.atomic():
                enqueue_many([Note(label="kept")])
            with suppress(KeyError), transaction.atomic():
                Note(label="rolled back").enqueue()
                raise KeyError
            assert notes() == []
        assert notes() == ["kept"]

    def test_groups_go_on_when_they_can(self):
        group = filled(Note(label="member"), blocked=True)
        unfinished = JobGroup.objects.create(on_completion_job=Note(label="end"))
        assert notes() == []
        group.unblock()
        unfinished.mark_queueing_complete()
        assert notes() == ["member", "group completed", "end"]

    def test_an_error_is_raised_and_a_later_job_waits(self):
        Note(label="later").enqueue(run_after=HOUR)
        with pytest.raises(PermanentError, match="fail"):
            Fail().enqueue()
        assert (notes(), JobRecord.objects.filter(state="failed").count()) == ([], 1)

    def test_tasks_and_the_helpers(self):
        assert task(add).enqueue(1, 2).return_value == 3
        async_to_sync(Note(label="async").aenqueue)()
        run(Note(label="once"))
        assert notes() == ["async", "once"]


def test_a_worker_ignores_eager(jobworker):
    often = entry("ran", every=timedelta(seconds=1), queue="unserved")
    jobworker("--queues", "default", EAGER=True, SCHEDULE={"often": often})
    eventually(lambda: notes() or JobRecord.objects.count() > 1)
    assert notes() == []
