from datetime import timedelta

import pytest
from django.db.models import ProtectedError

from django_jobgroups.models import JobGroup, JobRecord, LedgerEntry, Result
from django_jobgroups.testing import drain
from tests.support.internals import changes, prune_groups
from tests.support.queue import claim_members, counts, filled, state
from tests.support.transactions import Session
from tests.testapp.jobs import Fail, Noop
from tests.testapp.models import Report, Upload


class Kept(Noop):
    class Meta:
        keep_result = True


def names():
    return sorted(JobGroup.objects.values_list("name", flat=True))


def test_deleting_a_waiting_member_counts_it_as_cancelled():
    group = filled(Noop(), Noop())
    group.members().first().delete()
    assert counts(group) == (2, 0, 0, 1, 1)
    assert group.members().delete()[0] == 1
    assert state(group) == "completed"


def test_deleting_a_running_job_is_refused_along_with_the_rest():
    group = filled(Noop(), Noop())
    stale = JobRecord.objects.first()
    claim_members(group, 1)
    for delete in (stale.delete, JobRecord.objects.all().delete):
        with pytest.raises(ProtectedError, match="is running"):
            delete()
    assert JobRecord.objects.count() == 2


def test_deleting_a_live_group_is_refused():
    group = JobGroup.objects.create()
    for delete in (group.delete, JobGroup.objects.all().delete):
        with pytest.raises(ProtectedError, match="cancel it first"):
            delete()


def test_deleting_a_group_that_is_still_needed_is_refused():
    group = filled()
    with pytest.raises(ProtectedError, match="needed by its callback job"):
        group.delete()
    drain()
    later = JobGroup.objects.create(after=[group, JobGroup.objects.create()])
    with pytest.raises(ProtectedError, match="needed by a waiting stage"):
        group.delete()
    later.cancel()
    group.delete()


def test_an_ended_group_takes_its_failures_results_and_ledger_along():
    group = filled(Fail(), Kept(), failure_policy="continue")
    drain(raise_errors=False)
    group.delete()
    assert not any(table.objects.exists() for table in (JobGroup, JobRecord, Result, LedgerEntry))


def test_workers_prune_only_what_is_old_and_not_needed(jobworker):
    filled(Kept(), name="done")
    filled(Fail(), name="has a failure", failure_policy="continue")
    Report.objects.create(group=filled(name="protected"))
    JobGroup.objects.create(name="live", after=[filled(name="earlier")])
    with JobGroup.objects.open(
        name="has a callback", on_completion_job=Noop(), on_completion_job_options={"queue": "idle"}
    ):
        Kept().enqueue()
    everything = names()

    assert jobworker("--burst", "--queues", "default").wait() == 0
    assert (names(), Result.objects.count()) == (everything, 2)

    assert jobworker("--burst", "--queues", "default", KEEP_FINISHED=timedelta(0)).wait() == 0
    assert set(everything) - set(names()) == {"done"}
    assert not Result.objects.exists()


class TestPruningAndUsersRows:
    @pytest.fixture(autouse=True)
    def _keep_nothing(self, settings):
        settings.JOBGROUPS = {"KEEP_FINISHED": timedelta(0)}

    @pytest.mark.parametrize("key", ["cascade", "one_to_one", "loose_cascade", "do_nothing"])
    def test_a_group_is_spared_for_a_row_that_would_not_outlive_it(self, key):
        upload = Upload.objects.create(**{key: ended("needed")})
        ended("free")
        list(prune_groups())
        assert (names(), Upload.objects.get()) == (["needed"], upload)
        upload.delete()
        list(prune_groups())
        assert names() == []

    def test_a_many_to_many_link_is_a_row_too(self):
        Upload.objects.create().many.add(ended("needed"))
        list(prune_groups())
        assert [group.name for group in Upload.objects.get().many.all()] == ["needed"]

    def test_a_key_that_can_be_cleared_is(self):
        Upload.objects.create(set_null=ended("free"))
        list(prune_groups())
        assert (names(), Upload.objects.get().set_null) == ([], None)

    @pytest.mark.parametrize(
        ("key", "moment"),
        [("cascade", "try_lock_for_deletion"), ("loose_cascade", "delete_contents")],
    )
    def test_a_row_that_arrives_during_pruning_stays(self, monkeypatch, key, moment):
        group, step = ended("needed"), getattr(changes, moment)

        def after_a_new_row(ids):
            monkeypatch.undo()
            with Session() as app:
                app.run(Upload.objects.create, **{key: group})
            return step(ids)

        monkeypatch.setattr(changes, moment, after_a_new_row)
        list(prune_groups())
        assert (names(), Upload.objects.count()) == (["needed"], 1)


def ended(name):
    with JobGroup.objects.open(name=name) as group:
        return group


def test_an_uncommitted_later_stage_keeps_an_earlier_one_from_being_pruned(settings):
    settings.JOBGROUPS = {"KEEP_FINISHED": timedelta(0)}
    earlier = JobGroup.objects.create(name="earlier")
    with Session() as app, app.transaction():
        app.run(JobGroup.objects.create, name="later", after=[earlier])
        earlier.mark_queueing_complete()
        assert earlier.state == "completed"
        list(prune_groups())
    assert names() == ["earlier", "later"]
