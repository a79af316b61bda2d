import asyncio
import threading
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from datetime import timedelta
from uuid import uuid4

import pytest
from asgiref.sync import sync_to_async
from django.core.exceptions import ValidationError
from django.core.management import call_command
from django.core.management.base import SystemCheckError
from django.db import transaction

from django_jobgroups import InvalidArguments, Job, Limit, current_job, enqueue_many, signals
from django_jobgroups.carriers import Carrier
from django_jobgroups.models import JobGroup, JobRecord, Schedule
from django_jobgroups.testing import drain, enqueued, run
from tests.support.internals import operating
from tests.support.servers import query
from tests.testapp.jobs import Noop
from tests.testapp.models import Account, note, notes

pytestmark = pytest.mark.django_db

current = ContextVar("current", default=None)
request_id = ContextVar("request_id", default="-")
no_default = ContextVar("no_default")
local = threading.local()


@contextmanager
def acting_for(tenant):
    token = current.set(tenant)
    try:
        yield
    finally:
        current.reset(token)


def load(name):
    note(f"loaded {name} as {current.get()}")
    if name == "unreachable":
        query("SELECT 1 / 0")
    return None if name == "gone" else name


@contextmanager
def in_thread(value):
    earlier, local.value = getattr(local, "value", None), value
    try:
        yield
    finally:
        local.value = earlier


tenant = Carrier("tenant", capture=current.get, enter=acting_for, is_tenant=True)
loading = replace(tenant, load=load)
required = replace(tenant, required=True)
renamed = replace(tenant, name="other")
thread_bound = Carrier("local", capture=lambda: getattr(local, "value", None), enter=in_thread)
inner = Carrier(
    "inner", capture=lambda: 1, load=lambda _: f"within {current.get()}", enter=in_thread
)


@pytest.fixture
def carry(settings):
    def carry(*names, **more):
        settings.JOBGROUPS = {"CARRY": [f"{__name__}.{name}" for name in names], **more}

    return carry


class Tell(Job):
    class Meta:
        max_attempts = 2

    def perform(self):
        note(f"ran as {current.get()}")

    def on_failure(self, error):
        note("failed")


class TellAsync(Tell):
    def on_before(self):
        note("began")

    async def perform(self):
        await sync_to_async(super().perform)()
        with acting_for("chosen"):
            await sync_to_async(note)(f"then as {await asyncio.to_thread(current.get)}")


class Variables(Job):
    class Meta:
        keep_result = True

    def perform(self):
        return [request_id.get(), no_default.get(), current_job().metadata]


def test_a_context_variable_goes_by_its_name_and_has_its_default_without_a_value(carry):
    carry("request_id", "no_default")
    record = Variables().enqueue()
    token = request_id.set("r1")
    assert run(Variables()) == ["r1", None, {"request_id": "r1"}]
    drain()
    assert (record.result(), request_id.get()) == (["-", None, {}], "r1")
    request_id.reset(token)


@pytest.mark.parametrize("value", [Account(), uuid4(), object()], ids=["model", "uuid", "object"])
def test_a_value_that_is_no_plain_json_is_refused_by_name(carry, value):
    carry("tenant")
    with acting_for(value), pytest.raises(InvalidArguments, match="tenant"):
        Noop().enqueue()


def test_a_value_is_loaded_once_and_not_within_the_callers_tenant(carry):
    carry("loading")
    Tell().enqueue()
    with acting_for("acme"):
        TellAsync().enqueue()
    with acting_for("caller"):
        drain()
    assert notes() == [
        "ran as None",
        "loaded acme as None",
        "began",
        "ran as acme",
        "then as chosen",
    ]


def test_a_carrier_is_loaded_within_those_before_it(carry):
    class Inner(Job):
        def perform(self):
            note(local.value)

    carry("tenant", "inner")
    with acting_for("acme"):
        Inner().enqueue()
    drain()
    assert notes() == ["within acme"]


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(("name", "attempts"), [("gone", 1), ("unreachable", 2)])
def test_no_code_of_a_job_runs_if_its_tenant_cannot_be_entered(carry, connect, name, attempts):
    carry("loading")
    connect(signals.job_failed, lambda job, **kwargs: note(f"reported {job}"))
    with acting_for(name):
        record = Tell().enqueue()
    drain(raise_errors=False, include_scheduled=True)
    record.refresh_from_db()
    assert notes() == [*[f"loaded {name} as None"] * attempts, "reported None"]
    assert "the carrier 'tenant' could not be entered" in record.last_error


def test_nor_if_async_code_would_share_it(carry):
    carry("thread_bound")
    with in_thread("acme"):
        record = TellAsync().enqueue()
        Tell().enqueue()
    TellAsync().enqueue()
    drain(raise_errors=False)
    record.refresh_from_db()
    assert notes() == ["ran as None", "began", "ran as None", "then as chosen"]
    assert (record.state, "'local' keeps its value in the thread" in record.last_error) == (
        "failed",
        True,
    )


@pytest.mark.parametrize("names", [(), ("renamed",)])
def test_a_job_waits_for_a_worker_that_has_its_tenants_carrier(carry, names):
    carry("tenant")
    with acting_for("acme"):
        record = Tell().enqueue()
    carry(*names)
    with pytest.raises(InvalidArguments, match="needs the carrier 'tenant'"):
        drain()
    record.refresh_from_db()
    assert (record.state, record.attempts, notes()) == ("scheduled", 0, [])
    carry("tenant")
    drain(include_scheduled=True)
    assert notes() == ["ran as acme"]


def test_nothing_is_enqueued_without_a_required_value(carry):
    carry("required")
    group = JobGroup.objects.create()
    for attempt in (
        Noop().enqueue,
        lambda: enqueue_many([Noop()]),
        lambda: group.enqueue(Noop()),
        lambda: JobGroup.objects.create(on_completion_job=Noop()),
    ):
        with pytest.raises(InvalidArguments, match="'tenant' is required"):
            attempt()
    with pytest.raises(ValidationError, match="'tenant' is required"):
        schedule("a")
    assert not JobRecord.objects.exists()


ENTRY = {"job": f"{__name__}.Tell", "every": timedelta(hours=1)}


@pytest.mark.parametrize(
    ("names", "more", "problem"),
    [
        (["missing"], {}, "CARRY has"),
        (["local"], {}, "neither a Carrier nor a ContextVar"),
        (["tenant", "loading"], {}, "two carriers"),
        (["tenant", "renamed"], {}, "only one carrier"),
        ([], {"CARRY": "a.b"}, "list of dotted paths"),
        (["required"], {"SCHEDULE": {"a": ENTRY}}, "no value for the required carrier"),
    ],
)
def test_a_mistake_in_the_setting_is_named(carry, names, more, problem):
    carry(*names, **more)
    with pytest.raises(SystemCheckError, match=problem):
        call_command("check", tag=["jobgroups"])


class Owned(Job):
    owner: int | str | None = None

    def key_namespace(self):
        return self.owner

    def limited_by(self):
        return Limit("api")

    def perform(self):
        pass


@pytest.mark.parametrize(
    ("value", "owner", "prefix"),
    [
        (None, None, ""),
        ("acme", None, "acme/"),
        (0, None, "0/"),
        ("a/b%", None, "a%2Fb%25/"),
        ({"b": 1, "a": 2}, None, '{"a": 2, "b": 1}/'),
        (None, 7, "7/"),
        (7, 7, "7/"),
        ("acme", "x/y", "acme/x%2Fy/"),
    ],
)
def test_keys_have_the_tenants_namespace(carry, value, owner, prefix):
    carry("tenant")
    with acting_for(value):
        record = Owned(owner=owner).enqueue(unique_key="report")
    assert (record.unique_key, record.limit_key) == (f"{prefix}report", f"{prefix}api")


def test_a_namespace_is_text_a_number_or_a_uuid(monkeypatch):
    monkeypatch.setattr(Owned, "key_namespace", lambda self: namespace)
    namespace = uuid4()
    assert Owned().enqueue().limit_key == f"{namespace}/api"
    namespace = Account.objects.create()
    with pytest.raises(TypeError, match=r"key_namespace\(\) must give"):
        Owned().enqueue()


@pytest.mark.parametrize("where", ["drawing", "writing"])
def test_a_generator_is_closed_when_a_bulk_enqueue_fails(carry, where):
    def jobs():
        with acting_for("other"):
            yield from [Noop()] * 2000 if where == "writing" else [None]

    (group := JobGroup.objects.create()).cancel()
    source = jobs()
    with pytest.raises(Exception, match=r"Expected an instance|takes no more jobs"):
        group.enqueue_many(source)
    assert (current.get(), source.gi_frame) == (None, None)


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


def test_the_admin_says_that_a_schedule_is_another_tenants(carry, visit):
    carry("tenant")
    with acting_for("acme"):
        entry = schedule("a")
    with acting_for("globex"):
        page = visit("/admin/django_jobgroups/schedule/").run("switch_off", entry)
    assert "is not this tenant" in page.text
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
