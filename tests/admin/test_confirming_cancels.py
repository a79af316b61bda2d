"""A cancel discards no more than its question showed."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psycopg
import pytest
from django.db import connection

from django_jobgroups.models import JobGroup
from tests.admin.pages import GROUPS, url_of
from tests.admin.questions import (
    asks_again,
    confirm_during,
    fail,
    in_thread,
    open_group,
    select_all,
    states,
    uncommitted,
)
from tests.admin.scenes import (
    noops,
    register_worker,
    start_jobs,
)
from tests.support.queue import finish
from tests.testapp.jobs import Noop

GROWTH = {
    "members": (lambda group, later: group.enqueue_many(noops(540)), "543 waiting jobs"),
    "later members": (lambda group, later: later.enqueue(Noop()), "discards 1 job more"),
    "stage": (lambda group, later: open_group(after=[later]), "2 later stages"),
    "retried": (lambda group, later: group.retry_failed(), "4 waiting jobs"),
}


@pytest.fixture(params=GROWTH)
def growing(request, visit):
    """A question about cancelling, a change that outgrows it, and the figure after that."""
    group = open_group(*noops(4))
    later = open_group(after=[group])
    fail(*start_jobs(1, register_worker()))
    grow, figure = GROWTH[request.param]
    return visit(url_of(group)).press("cancel"), lambda: grow(group, later), figure


def test_cancel_asks_again_when_there_is_more_to_lose(growing):
    question, grow, figure = growing
    grow()

    again = asks_again(question, reason="Wrong file")

    assert figure in again.text
    assert 'value="Wrong file"' in again.html
    again.confirm()
    assert set(states()) == {"cancelled"}


def test_cancel_notices_what_commits_during_the_answer(growing):
    question, grow, _figure = growing
    assert "Nothing was done" in confirm_during(question, grow).text
    assert set(states()) == {"active"}


def test_nothing_can_be_added_between_the_check_and_the_cancelling(visit, monkeypatch):
    group, cancel = open_group(*noops(1)), JobGroup.cancel

    def add():
        connection.cursor().execute("SET lock_timeout = 1")
        group.enqueue(Noop())

    def cancel_after_an_addition(*args, interrupt):
        with ThreadPoolExecutor(1) as pool:
            refusal = pool.submit(in_thread, add).exception()
        assert refusal
        assert isinstance(refusal.__cause__, psycopg.errors.LockNotAvailable)
        return cancel(*args)

    monkeypatch.setattr(JobGroup, "cancel", cancel_after_an_addition)
    visit(url_of(group)).press("cancel").confirm()

    assert group.progress().cancelled == 1


def test_a_running_group_is_cancelled_with_one_answer(visit):
    group, worker = open_group(*noops(6)), register_worker()
    open_group(Noop(), after=[group])
    retrying = start_jobs(2, worker)
    question = visit(url_of(group)).press("cancel")
    fail(*retrying, delay=timedelta(hours=1))
    finish(start_jobs(2, worker))
    group.mark_queueing_complete()

    question.confirm()

    assert states() == ["cancelled", "cancelled"]


def test_running_jobs_that_succeed_leave_no_room_for_new_ones(visit):
    group = open_group(*noops(3))
    running = start_jobs(2, register_worker())
    question = visit(url_of(group)).press("cancel")
    finish(running)
    group.enqueue(Noop())

    assert "2 waiting jobs" in asks_again(question).text


def test_a_group_that_keeps_fanning_out_can_be_cancelled(visit):
    entering, group = open_group(), open_group(*noops(2))
    start_jobs(1, register_worker())
    group.block()
    question = select_all(visit(f"{GROUPS}?state=blocked"), "cancel")
    assert "Also discard any jobs and later stages" in question.text
    group.enqueue_many(noops(50))
    open_group(after=[group])
    entering.block()

    question.confirm(waive="on")

    assert states()[:2] == ["active", "cancelling"]
    assert group.progress().cancelled == 51


@pytest.mark.slow
def test_cancel_does_not_hang_on_a_transaction_that_is_adding(visit):
    group = open_group(*noops(1))
    question = visit(url_of(group)).press("cancel")
    with uncommitted(lambda: group.enqueue_many(noops(5))):
        asks_again(question, "are being changed right now").confirm(waive="on")
        assert states() == ["cancelling"]
