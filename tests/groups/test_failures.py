import pytest

from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.testing import drain
from tests.support.queue import counts, filled, state
from tests.testapp.jobs import Fail, Flaky, Note
from tests.testapp.models import note, notes


def drained(policy):
    group = filled(Fail(label="a"), Note(label="b"), Fail(label="c"), failure_policy=policy)
    drain(raise_errors=False)
    return group


def test_hold_is_the_default():
    assert JobGroup.objects.create().failure_policy == "hold"


def test_hold_lets_the_others_run_and_completes_after_a_retry():
    group = drained("hold")
    assert (state(group), counts(group), notes()) == ("active", (3, 1, 2, 0, 0), ["b"])
    assert [job.last_error.split()[-1] for job in group.failures()] == ["a", "c"]
    note("mended")
    assert group.retry_failed() is None
    assert counts(group) == (3, 1, 0, 0, 2)
    drain()
    assert notes() == ["b", "mended", "a", "c", "group completed"]


def test_hold_completes_once_its_failures_are_discarded():
    group = drained("hold")
    assert group.discard_failed() == 2
    assert (group.state, counts(group)) == ("completed", (3, 1, 0, 2, 0))


def test_failures_can_be_dealt_with_one_by_one():
    group = drained("hold")
    first, second = group.failures()
    first.delete()
    note("mended")
    assert state(group) == "active"
    second.retry()
    drain()
    assert (state(group), counts(group)) == ("completed", (3, 2, 0, 1, 0))


def test_cancel_names_the_failed_job():
    group = drained("cancel")
    group.refresh_from_db()
    failed = group.failures().get()
    assert group.cancel_reason == f"Job {failed.pk} (tests.testapp.jobs.Fail) failed."
    assert (counts(group), notes()) == ((3, 0, 1, 2, 0), ["group cancelled"])


def test_an_error_that_will_be_retried_cancels_nothing():
    filled(Flaky(), failure_policy="cancel")
    drain(raise_errors=False)
    assert notes() == ["flaky", "group completed"]


def test_continue_completes_with_failures():
    group = drained("continue")
    assert (counts(group), notes()) == ((3, 1, 2, 0, 0), ["b", "group completed"])


@pytest.mark.parametrize("policy", ["continue", "cancel"])
def test_retrying_an_ended_groups_failures_moves_them_to_a_new_group(policy):
    group = drained(policy)
    failed = group.failures().count()
    note("mended")
    successor = group.retry_failed()
    assert group.retry_failed() is None
    assert JobGroup.objects.count() == 2
    drain()
    assert (state(successor), counts(successor)) == ("completed", (failed, failed, 0, 0, 0))
    assert (group.progress().failed, group.progress().pending) == (0, 0)
    assert len(notes("group")) == 1


@pytest.mark.parametrize("policy", ["hold", "continue", "cancel"])
def test_the_new_group_has_the_old_ones_options_as_stored(policy):
    group = filled(Fail(), key="tenant:1", failure_policy=policy, max_concurrency=2)
    drain(raise_errors=False)
    group.cancel()
    successor = JobGroup(pk=group.pk).retry_failed()
    options = successor.name, successor.key, successor.failure_policy, successor.max_concurrency
    assert options == ("group", "tenant:1", policy, 2)


def test_a_queryset_retries_jobs_in_any_group_or_none():
    drained("hold")
    drained("continue")
    Fail(label="100% alone").enqueue()
    drain(raise_errors=False)
    note("mended")
    JobRecord.objects.none().retry()
    JobRecord.objects.exclude(arguments__contains='"c"').retry()
    drain()
    assert sorted(notes()[4:]) == ["100% alone", "a", "a"]
    assert JobRecord.objects.filter(state="failed").count() == 2
