import pytest
from django.core.exceptions import ValidationError
from django.db import transaction

from django_jobgroups import signals
from django_jobgroups.models import JobGroup, JobRecord, Schedule
from django_jobgroups.testing import drain, enqueued
from tests.carriers.samples import ENTRY, Tell, acting_for, current
from tests.support.internals import operating
from tests.testapp.models import note, notes

pytestmark = pytest.mark.django_db


def schedule(name, **fields):
    return Schedule.objects.create(name=name, **ENTRY, **fields)


def test_a_schedules_job_gets_what_receivers_noted_but_joins_no_old_trace(connect):
    noted = {"tenant": "acme", "opentelemetry": {"traceparent": "old"}}
    connect(signals.job_enqueuing, lambda metadata, **kwargs: metadata.update(noted))
    entry = schedule("a")
    noted = {"tenant": None, "host": "worker"}
    operating.run_now(entry.entry())
    assert JobRecord.objects.get().metadata == '{"tenant":"acme","host":"worker"}'


def test_a_schedule_from_bulk_create_has_its_tenant(carry):
    carry("tenant")
    with acting_for("acme"):
        Schedule.objects.bulk_create([Schedule(name="a", **ENTRY)])
    operating.run_now(Schedule.objects.get().entry())
    drain()
    assert notes() == ["ran as acme"]


def saved(entry):
    entry.priority = 1
    entry.save()


@pytest.mark.parametrize("owner", ["acme", None])
@pytest.mark.parametrize(
    "change",
    [
        saved,
        lambda entry: Schedule.objects.update_or_create(name="a", defaults={"priority": 1}),
        lambda entry: Schedule.objects.update(priority=1),
        lambda entry: Schedule.objects.bulk_update(
            [Schedule(pk=entry.pk, priority=1)], ["priority"]
        ),
        lambda entry: Schedule.objects.bulk_create(
            [Schedule(name="a", priority=1, **ENTRY)],
            update_conflicts=True,
            unique_fields=["name"],
            update_fields=["priority"],
        ),
    ],
)
def test_only_its_own_tenant_or_nobody_changes_a_schedule(carry, change, owner):
    carry("tenant")
    with acting_for(owner):
        entry = schedule("a")
    refusal = pytest.raises(ValidationError, match="not this tenant's")
    with acting_for("globex"), refusal, transaction.atomic():
        change(entry)
    assert Schedule.objects.get().priority is None
    for allowed in (owner, None):
        with acting_for(allowed):
            change(entry)
    operating.run_now(Schedule.objects.get(priority=1).entry())
    drain()
    assert notes() == [f"ran as {owner}"]


@pytest.mark.parametrize("owner", ["acme", None])
@pytest.mark.parametrize("delete", [Schedule.delete, lambda entry: Schedule.objects.all().delete()])
def test_only_its_own_tenant_or_nobody_deletes_a_schedule(carry, delete, owner):
    carry("tenant")
    for allowed in (owner, None):
        with acting_for(owner):
            entry = schedule("a")
        with acting_for("globex"), pytest.raises(ValidationError, match="not this tenant's"):
            delete(entry)
        assert Schedule.objects.exists()
        with acting_for(allowed):
            delete(entry)
        assert not Schedule.objects.exists()


@pytest.mark.parametrize("owner", ["acme", None])
def test_get_or_create_takes_no_other_tenants_schedule_for_its_own(carry, owner):
    carry("tenant")
    with acting_for(owner):
        entry, created = Schedule.objects.get_or_create(name="a", defaults=ENTRY)
        assert created
        assert Schedule.objects.get_or_create(name="a", defaults=ENTRY) == (entry, False)
    with acting_for("globex"), pytest.raises(ValidationError, match="not this tenant's"):
        Schedule.objects.get_or_create(name="a", defaults=ENTRY)


def test_the_admin_says_that_a_schedule_is_another_tenants(carry, visit):
    carry("tenant")
    with acting_for("acme"):
        entry = schedule("a")
    with acting_for("globex"):
        page = visit("/admin/django_jobgroups/schedule/").run("switch_off", entry)
        question = page.run("delete_selected", entry)
    assert "is not this tenant" in page.text
    assert "have permission to delete" in question.text
    assert Schedule.objects.get().enabled


def test_a_groups_signals_run_as_its_tenant_or_not_at_all(carry, connect, caplog):
    carry("loading")
    connect(signals.group_completed, lambda group, **kwargs: note(f"ended as {current.get()}"))
    for name in ("gone", "unreachable", "acme"):
        with acting_for(name):
            JobGroup.objects.create().mark_queueing_complete()
    drain()
    assert notes("ended") == ["ended as acme"]
    assert caplog.text.count("could not be sent") == 2
    assert not JobGroup.objects.filter(state="active").exists()


def test_a_successor_has_the_tenant_of_the_group_that_it_follows(carry, connect):
    carry("tenant")
    connect(signals.group_completed, lambda group, **kwargs: note(f"ended as {current.get()}"))
    with acting_for("acme"), JobGroup.objects.open(failure_policy="continue") as group:
        group.enqueue(Tell())
    JobRecord.objects.update(arguments="{")
    JobRecord.objects.update(unknown_since="2000-01-01T00:00Z")
    connect(signals.job_failed, lambda **kwargs: note(f"unloadable as {current.get()}"))
    drain(raise_errors=False)
    JobRecord.objects.update(arguments="{}")
    group.retry_failed()
    assert enqueued(Tell) == [Tell()]
    drain()
    assert notes() == ["unloadable as acme", "ended as acme", "ran as acme", "ended as acme"]
