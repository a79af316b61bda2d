"""Corners of cancelling a tree that random operations seldom reach."""

from django_jobgroups.models import JobGroup
from django_jobgroups.testing import drain
from tests.groups.shortcuts import FAILED, claim_members, filled, finish, state
from tests.testapp.jobs import Noop


def test_a_cancelled_successor_that_holds_a_cancellation_job_ends():
    with JobGroup.objects.open() as root:
        filled(Noop(), parent=root)
    root.cancel()
    finish(claim_members(root), FAILED)
    drain()
    successor = root.retry_failed()

    successor.cancel()

    assert drain() == 1
    assert state(successor) == "cancelled"
