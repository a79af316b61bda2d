from datetime import timedelta

import pytest
from django.db import transaction
from django.template import Context, Template

from django_jobgroups import GroupClosed, InvalidArguments, Job, current_job
from django_jobgroups.models import Callback, JobGroup, JobRecord
from django_jobgroups.testing import drain
from tests.support.internals import Succeeded, finishing
from tests.support.queue import callbacks, claim_members, counts, filled, finish, state
from tests.support.waiting import eventually
from tests.testapp.jobs import Fail, Flaky, Gate, Noop, Note, open_gate, wait_at_gate
from tests.testapp.models import note, notes


class TestCompleting:
    def test_it_waits_for_members_and_for_queueing_to_be_complete(self, ends):
        group = JobGroup.objects.create(name="group", **callbacks())
        group.enqueue(Note(label="now"))
        drain()
        assert state(group) == "active"
        group.enqueue(Note(label="later"), run_after=timedelta(hours=1))
        group.mark_queueing_complete()
        drain()
        assert (counts(group), group.progress().percent) == ((2, 1, 0, 0, 1), 50)
        drain(include_scheduled=True)
        assert notes() == ["now", "later", "group completed"]
        assert ends == [("group", "completed")]
        assert not Callback.objects.exists()

    def test_an_empty_group_completes_with_no_worker(self):
        group = filled()
        assert (group.state, group.progress().percent) == ("completed", 100)
        assert JobRecord.objects.get().ended_group == group

    def test_the_callback_takes_options_and_knows_the_group_that_ended(self):
        class Tell(Job):
            def perform(self):
                note(f"{current_job().group.name} is {current_job().group.state}")

        options = {"queue": "mail", "priority": 3, "run_after": timedelta(hours=1)}
        with JobGroup.objects.open(
            name="G", on_completion_job=Tell(), on_completion_job_options=options
        ):
            pass
        record = JobRecord.objects.get()
        assert (record.queue, record.priority, record.state) == ("mail", 3, "scheduled")
        drain(include_scheduled=True)
        assert notes() == ["G is completed"]

    def test_open_leaves_nothing_behind_on_an_exception(self):
        with pytest.raises(InvalidArguments), JobGroup.objects.open(**callbacks()) as group:
            group.enqueue_many([Noop(), Note(label=1)])
        assert not JobGroup.objects.exists()
        assert not JobRecord.objects.exists()

    def test_wait_returns_whether_the_group_has_ended(self, jobworker):
        group = filled(Noop())
        assert group.wait(timeout=timedelta(milliseconds=20)) is False
        jobworker()
        assert group.wait(timeout=40) is True
        assert group.state == "completed"

    def test_wait_takes_a_pruned_group_for_ended(self):
        group = filled()
        drain()
        JobGroup.objects.all().delete()
        assert group.wait() is True


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_concurrency": 0}, "max_concurrency must be between 1"),
        ({"failure_policy": "ignore"}, "failure_policy must be 'hold', 'cancel' or 'continue'"),
        ({"name": "a\0"}, "name holds a NUL"),
        ({"key": 7}, "key must be a string"),
        ({"blocked": "no"}, "blocked must be True or False"),
        ({"state": "completed"}, "Unknown option 'state'"),
        ({"on_completion_job": Noop}, "Expected an instance of a Job subclass"),
        ({"on_completion_job": Note(label=1)}, "Note.label"),
        ({"on_completion_job_options": {"queue": "q"}}, "but no such job"),
        ({"on_cancellation_job": Noop(), "on_cancellation_job_options": {"q": 1}}, "option 'q'"),
    ],
)
def test_a_bad_option_is_named_and_nothing_is_written(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        JobGroup.objects.create(**options)
    assert not JobGroup.objects.exists()


class FanOut(Job):
    target: JobGroup | None = None

    class Meta:
        max_attempts = 1

    def perform(self):
        group = self.target or current_job().group
        group.enqueue(Note(label="one"))
        group.enqueue_many([Note(label="many")])


class TestClosing:
    def test_its_running_members_may_still_add(self):
        group = filled(FanOut())
        drain()
        assert notes() == ["one", "many", "group completed"]
        assert counts(group) == (3, 3, 0, 0, 0)

    def test_others_may_not(self):
        group = filled(Noop(), blocked=True)
        with pytest.raises(GroupClosed, match="is marked queueing complete"):
            group.enqueue(Noop())
        with pytest.raises(GroupClosed):
            group.enqueue_many([Noop()])
        FanOut(target=group).enqueue()
        filled(FanOut(target=group))
        for _ in range(2):
            with pytest.raises(GroupClosed):
                drain()
        assert counts(group) == (1, 0, 0, 0, 1)

    def test_nobody_may_after_a_cancel_or_the_end_however_stale_the_instance(self):
        stale = JobGroup.objects.create()
        JobGroup.objects.get().cancel()
        with pytest.raises(GroupClosed, match="is cancelled"):
            stale.enqueue(Noop())
        JobGroup.objects.get().delete()
        with pytest.raises(GroupClosed, match="no longer exists"):
            stale.enqueue(Noop())

    def test_a_refusal_leaves_the_callers_transaction_usable(self):
        group = filled()
        with transaction.atomic():
            with pytest.raises(GroupClosed):
                group.enqueue(Noop())
            note("still usable")
        assert notes() == ["still usable"]


class TestBlocking:
    def test_a_blocked_group_neither_runs_nor_completes(self):
        group, empty = (
            filled(Note(label="member"), blocked=True),
            filled(name="empty", blocked=True),
        )
        assert drain() == 0
        assert (group.unblock(), group.unblock(), empty.unblock()) == (True, False, True)
        drain()
        assert sorted(notes()) == ["empty completed", "group completed", "member"]

    def test_unblocking_keeps_each_jobs_schedule(self):
        group = JobGroup.objects.create()
        later = group.enqueue(Note(label="later"), run_after=timedelta(hours=1))
        group.enqueue(Note(label="now"))
        group.block()
        group.unblock()
        drain()
        assert notes() == ["now"]
        assert JobRecord.objects.get().run_after == later.run_after

    def test_a_job_that_comes_due_in_a_blocked_group_stays_put(self):
        group = JobGroup.objects.create()
        group.enqueue(Noop(), run_after=timedelta(hours=1))
        group.block()
        assert drain(include_scheduled=True) == 0

    def test_running_members_finish_and_no_other_starts(self, jobworker):
        group = filled(Gate(), *[Note(label="waiting")] * 6000)
        jobworker("--threads", 1)
        wait_at_gate()
        group.block()
        open_gate()
        Note(label="ungrouped").enqueue(priority=-1)
        eventually(lambda: notes("ungrouped"))
        assert (notes("passed"), notes("waiting")) == (["passed gate"], [])
        eventually(lambda: group.members().filter(state="held").count() == 6000)


class TestCancelling:
    def test_waiting_members_go_and_failed_ones_stay(self, ends):
        group = filled(Fail(), Flaky(delay=timedelta(hours=1)), Noop())
        drain(raise_errors=False)
        group.cancel("Wrong file\0")
        assert (group.state, group.cancel_reason) == ("cancelled", r"Wrong file\x00")
        assert (group.cancel(), group.block(), group.mark_queueing_complete()) == (False,) * 3
        drain(include_scheduled=True)
        assert counts(group) == (3, 1, 1, 1, 0)
        assert (notes(), ends) == (["group cancelled"], [("group", "cancelled")])
        assert group.failures().count() == 1

    def test_cancelling_a_completed_group_is_harmless(self):
        group = filled()
        group.cancel()
        drain()
        assert (group.state, notes()) == ("completed", ["group completed"])

    def test_running_members_finish_and_are_not_retried(self, jobworker):
        group = filled(Gate(label="a"), Gate(label="b", then="raise"), Note(label="waiting"))
        jobworker("--threads", 2)
        wait_at_gate("a", "b")
        group.cancel()
        assert (group.state, counts(group)) == ("cancelling", (3, 0, 0, 1, 2))
        open_gate()
        eventually(lambda: notes("group"))
        assert notes()[3:] == ["passed a", "group cancelled"]
        assert counts(group) == (3, 1, 0, 2, 0)

    def test_a_long_job_can_notice_and_give_up(self):
        class Long(Job):
            def perform(self):
                current_job().raise_if_stopping()
                current_job().group.cancel()
                try:
                    current_job().raise_if_stopping()
                except Exception:
                    note("caught")
                note("went on")

        group = filled(Long())
        drain()
        assert (notes(), counts(group)) == (["group cancelled"], (1, 0, 0, 1, 0))


def test_saving_a_stale_instance_changes_only_its_labels():
    stale = JobGroup.objects.create()
    JobGroup.objects.get().cancel()
    stale.name = "Renamed"
    stale.save()
    assert JobGroup.objects.values_list("name", "state").get() == ("Renamed", "cancelled")


def test_saving_refuses_what_it_cannot_change():
    group = JobGroup.objects.create()
    group.max_concurrency = 1
    with pytest.raises(ValueError, match="cannot change max_concurrency"):
        group.save()


def test_an_update_behind_the_methods_back_strands_nothing():
    filled(Noop(), blocked=True)
    JobGroup.objects.update(blocked=False)
    drain()
    assert notes() == ["group completed"]


def test_get_or_create_takes_a_groups_options():
    found = [JobGroup.objects.get_or_create(key="k", defaults=callbacks()) for _ in range(2)]
    assert [created for _, created in found] == [True, False]
    assert Callback.objects.count() == 2


def test_a_template_cannot_change_a_group():
    group = JobGroup.objects.create()
    Template("{{ g.cancel }}{{ g.block }}{{ g.delete }}").render(Context({"g": group}))
    assert JobGroup.objects.values_list("state", "blocked").get() == ("active", False)


def test_groups_are_found_by_key_and_listed_with_progress_in_one_query(django_assert_num_queries):
    for size in range(3):
        filled(*[Noop()] * size, key="mine", blocked=True)
    filled(Noop(), key="theirs")
    with django_assert_num_queries(1):
        groups = list(JobGroup.objects.filter(key="mine").with_progress().order_by("pk"))
        assert [group.progress().pending for group in groups] == [0, 1, 2]
    groups[2].cancel()
    assert counts(groups[2]) == (2, 0, 0, 2, 0)


class Square(Job):
    number: int

    class Meta:
        keep_result = True

    def perform(self) -> tuple[int, str]:
        return self.number**2, "x" * 3_000_000 * (self.number < 3)


class AtomicSquare(Square):
    class Meta:
        atomic = True


class Total(Job):
    def perform(self):
        note(str(sum(square for square, _ in current_job().group.results())))


def test_results_stream_in_enqueue_order_and_reach_the_completion_job(jobworker):
    with JobGroup.objects.open(on_completion_job=Total()) as group:
        group.enqueue(AtomicSquare(number=0), priority=-1)
        group.enqueue_many([Noop(), *(Square(number=n) for n in range(1, 2500))])
    assert jobworker("--burst").wait() == 0
    squares = [n**2 for n in range(2500)]
    assert [square for square, _ in group.results()] == squares
    assert notes() == [str(sum(squares))]


def test_a_batch_of_large_results_is_written_in_bounded_statements(monkeypatch):
    group = filled(*[Square(number=0)] * 6)
    sizes, succeed = [], finishing.success_of
    monkeypatch.setattr(
        finishing, "success_of", lambda c, *a, **k: sizes.append(len(c)) or succeed(c, *a, **k)
    )
    result = Succeeded(Square._definition.result.dump(Square(number=0).perform()))
    finish(claim_members(group), result)
    assert sizes == [2, 2, 2]
    assert len(list(group.results())) == 6
