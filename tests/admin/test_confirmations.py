"""An answer acts only on what its question showed, whatever changes between the two."""

import pytest
from django.db import connection, models
from django.test import Client

from django_jobgroups import enqueue_many
from django_jobgroups.models import JobGroup, JobRecord, Result
from django_jobgroups.testing import drain
from tests.admin.pages import GROUPS, JOBS, Page, history, url_of
from tests.admin.questions import (
    asks_again,
    confirm_during,
    fail,
    job_ids,
    open_group,
    select_all,
    states,
    uncommitted,
)
from tests.admin.scenes import (
    Raise,
    drained,
    failed_job,
    group_of,
    noops,
    register_worker,
    start_jobs,
)
from tests.support.internals import JobRecordQuerySet
from tests.testapp.jobs import Noop
from tests.testapp.models import Report


@pytest.fixture(params=["discard", "discard all", "delete all", "delete all failed"])
def ask_about_failures(request, visit):
    return {
        "discard": lambda group: visit(url_of(group)).press("discard_failed"),
        "discard all": lambda group: select_all(visit(GROUPS), "discard_failed"),
        "delete all": lambda group: visit(f"{JOBS}?queue=default").press("delete_selected"),
        "delete all failed": lambda group: visit(f"{JOBS}?state=failed").press("delete_selected"),
    }[request.param]


@pytest.fixture
def cascading_reports(monkeypatch):
    monkeypatch.setattr(Report._meta.get_field("group").remote_field, "on_delete", models.CASCADE)


def test_more_failures_ask_again_with_the_new_figure(ask_about_failures):
    group = group_of(*noops(7))
    claims = start_jobs(7, register_worker())
    fail(*claims[:3])
    question = ask_about_failures(group)
    assert "3 failed" in question.text
    fail(*claims[3:])

    again = asks_again(question)

    assert "7 failed" in again.text
    again.confirm()
    assert group.progress().cancelled == 7


def test_as_many_failures_but_other_ones_ask_again(ask_about_failures):
    group = group_of(*noops(2))
    first, second = start_jobs(2, register_worker())
    fail(first)
    question = ask_about_failures(group)
    group.discard_failed()
    fail(second)

    assert "1 failed" in asks_again(question).text


def test_a_job_that_was_retried_and_failed_again_asks_again(ask_about_failures):
    group = drained(Raise(), Raise())
    question = ask_about_failures(group)
    group.failures().first().retry()
    drain(raise_errors=False)

    assert "2 failed" in asks_again(question).text


def test_fewer_failures_need_no_second_question(ask_about_failures):
    group = drained(Raise(), Raise(), Raise())
    question = ask_about_failures(group)
    group.failures().first().retry()
    [retried] = start_jobs(1, register_worker())

    question.confirm()

    assert job_ids() == {retried.id}


def test_failures_that_keep_coming_can_be_spared(ask_about_failures):
    group = group_of(*noops(3))
    first, second, third = start_jobs(3, register_worker())
    fail(first)
    question = ask_about_failures(group)
    fail(second)
    again = asks_again(question, waive="on")  # The first question offers no such box.
    assert "keep those" in again.text
    fail(third)

    again.confirm(waive="on")

    assert job_ids() == {third.id}


def test_a_retry_that_commits_during_the_answer_keeps_its_job(ask_about_failures):
    group = drained(Raise())
    confirm_during(ask_about_failures(group), group.retry_failed)
    assert group.progress().pending == 1


def test_a_failure_just_before_the_deletion_is_spared(ask_about_failures, monkeypatch):
    group = group_of(*noops(2))
    shown, late = start_jobs(2, register_worker())
    fail(shown)
    question, delete = ask_about_failures(group), JobRecordQuerySet.delete

    def delete_after_a_failure(jobs):
        with uncommitted(lambda: fail(late)):
            pass
        return delete(jobs)

    monkeypatch.setattr(JobRecordQuerySet, "delete", delete_after_a_failure)
    question.confirm()

    assert job_ids() == {late.id}


def test_a_failure_of_another_kind_needs_no_second_question(visit):
    group = open_group(Raise())
    drain(raise_errors=False)
    question = visit(url_of(group)).press("discard_failed", "builtins.ValueError")
    group.enqueue(Raise(lookup=True))
    drain(raise_errors=False)

    question.confirm()

    assert group.failures().get().error_type == "builtins.KeyError"


@pytest.mark.parametrize("way", ["ticked", "page", "address"])
def test_a_chosen_job_that_was_retried_asks_again(visit, way):
    job = failed_job()
    question = {
        "ticked": lambda: visit(JOBS).run("delete_selected", job),
        "page": lambda: visit(url_of(job)).press("delete_selected"),
        "address": lambda: visit(url_of(job, "delete")),
    }[way]()
    job.retry()

    again = asks_again(question)

    assert "1 waiting" in again.text
    assert "Deleted 1 job." in again.confirm().text


def test_a_job_that_a_savepoint_had_not_committed_asks_again(visit):
    with uncommitted(lambda: enqueue_many(noops(1))):
        shown = Noop().enqueue()
        question = visit(JOBS).press("delete_selected")
    shown.delete()

    assert "Delete “tests.testapp.jobs.Noop #" in asks_again(question).text


def test_an_unrelated_open_transaction_needs_no_second_question(visit):
    with uncommitted(lambda: Noop().enqueue(queue="mail")):
        enqueue_many(noops(3))
        question = visit(f"{JOBS}?queue=default").press("delete_selected")
        JobRecord.objects.first().delete()
        assert "Deleted 2 jobs." in question.confirm().text


def test_question_and_answer_work_in_the_transaction_of_a_test_case(db, admin_user):
    client = Client()
    client.force_login(admin_user)
    job = Noop().enqueue()
    assert "Deleted 1 job." in Page(client, client.get(url_of(job, "delete"))).confirm().text


@pytest.mark.parametrize("action", ["cancel", "discard_failed"])
def test_a_group_that_takes_anothers_place_in_the_filter_asks_again(visit, action):
    entering, leaving = drained(Raise(), name="Entering"), drained(Raise())
    leaving.block()
    question = select_all(visit(f"{GROUPS}?state=blocked"), action)
    leaving.unblock()
    entering.block()

    assert "“Entering #" in asks_again(question).text


def test_a_group_that_leaves_the_filter_is_spared(visit):
    _staying, leaving = (group_of(*noops(1), blocked=True) for _ in range(2))
    question = select_all(visit(f"{GROUPS}?state=blocked"), "cancel")
    leaving.unblock()
    question.confirm()
    assert states() == ["cancelled", "active"]


def test_deleting_all_asks_again_about_a_group_that_has_ended_since(visit):
    ending, _ended = open_group(), drained()
    question = select_all(visit(f"{GROUPS}?state=completed"), "delete_selected")
    ending.mark_queueing_complete()

    assert "Deleted 2 groups." in asks_again(question).confirm().text


def test_another_related_row_asks_again(visit, cascading_reports):
    group = drained()
    shown = Report.objects.create(group=group)
    question = visit(url_of(group, "delete"))
    shown.delete()
    Report.objects.create(group=group)

    assert "reports will be deleted too: 1." in asks_again(question).text


def test_a_related_row_that_commits_during_the_answer_asks_again(visit, cascading_reports):
    group = drained()

    def refer():
        Report.objects.create(group=group)
        connection.check_constraints()  # Takes the lock that the commit would take.

    assert "Nothing was done" in confirm_during(visit(url_of(group, "delete")), refer).text
    assert Report.objects.count() == 1


def test_another_result_asks_again(visit):
    group = drained()
    question = visit(url_of(group)).press("delete_selected")
    Result.objects.create(id=1, group=group, priority=0, run_after=group.created_at)

    assert "1 kept result" in asks_again(question).text


def test_a_group_with_less_in_it_is_deleted_with_one_answer(visit, cascading_reports):
    group = drained(Raise(), Raise(), failure_policy="continue")
    gone, _left = (Report.objects.create(group=group) for _ in range(2))
    question = visit(url_of(group, "delete"))
    gone.delete()
    group.failures().first().delete()

    assert "Deleted 1 group." in question.confirm().text


@pytest.mark.parametrize("action", ["cancel", "discard_failed", "delete group", "delete job"])
def test_an_answer_without_its_evidence_gets_the_question(visit, action):
    def ask(group):
        if action == "delete job":
            return visit(JOBS).run("delete_selected", group.failures().get())
        return visit(GROUPS).run(action.replace(" group", "_selected"), group)

    policy = "continue" if action == "delete group" else "hold"
    question, other = (ask(drained(Raise(), failure_policy=policy)) for _ in range(2))
    hidden = question.forms[-1].hidden
    [shown] = hidden.pop("shown", [""])
    anothers = other.forms[-1].hidden.get("shown", [])

    for garbled in ([], "", "x", "é\0:", shown[:-1], shown[1:], anothers):
        again = asks_again(question, "does not belong to this question", shown=garbled)
    again.confirm()
    assert len(history()) == 1


@pytest.mark.slow
def test_the_form_stays_small(visit):
    JobGroup.objects.bulk_create(JobGroup() for _ in range(10_000))
    enqueue_many(noops(10_000))
    for question in (select_all(visit(GROUPS), "cancel"), visit(JOBS).press("delete_selected")):
        assert len(str(question.forms[-1].hidden)) < 1000
