"""cancel_after, and wait() inside a job."""

from datetime import timedelta

import pytest
from django.db.models.functions import Now

from django_jobgroups import Job
from django_jobgroups.models import JobGroup
from django_jobgroups.testing import drain, run
from tests.support.queue import claim_members, filled, state
from tests.testapp.jobs import Noop, Note
from tests.testapp.models import notes

DAY = timedelta(1)


def run_out(group):
    JobGroup.objects.filter(pk=group.pk).update(cancel_at=Now())


def test_a_worker_cancels_a_group_that_has_not_ended(jobworker):
    group = filled(Note(label="approved"), blocked=True, cancel_after=timedelta(seconds=0.2))
    later = filled(name="later", after=[group])
    jobworker()
    assert (group.wait(40), later.wait(40)) == (True, True)
    assert (group.state, later.state) == ("cancelled", "cancelled")
    assert "cancel_after" in group.cancel_reason


def test_a_group_that_ends_in_time_stays_completed():
    group = filled(Noop(), cancel_after=DAY)
    assert abs(group.cancel_at - group.created_at - DAY) < timedelta(seconds=1)
    drain()
    run_out(group)
    drain()
    assert notes() == ["group completed"]


def test_no_job_inside_starts_once_it_has_run_out_although_no_worker_has_noticed():
    root = JobGroup.objects.create(cancel_after=DAY)
    filled(Noop(), parent=root)
    run_out(root)
    assert (claim_members(root), state(root)) == ([], "active")


def test_an_approval_that_comes_too_late_completes_nothing():
    group = filled(blocked=True, cancel_after=DAY)
    run_out(group)
    group.unblock()
    assert state(group) == "cancelled"


@pytest.mark.parametrize("value", [3, timedelta(0), -DAY])
def test_it_is_a_span_of_time(value):
    with pytest.raises((TypeError, ValueError), match="cancel_after must be"):
        JobGroup.objects.create(cancel_after=value)


class Parent(Job):
    seconds: float | None

    class Meta:
        keep_result = True

    def perform(self):
        return filled(Noop()).wait(self.seconds)


def test_inside_a_job_a_wait_needs_a_timeout():
    assert run(Parent(seconds=0)) is False
    with pytest.raises(RuntimeError, match=r"wait\(\) needs a timeout.*on_completion_job"):
        run(Parent(seconds=None))
