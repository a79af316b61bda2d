from dataclasses import replace
from uuid import uuid4

import pytest
from django.apps import apps
from django.core.exceptions import ValidationError
from django.core.management import call_command
from django.core.management.base import SystemCheckError
from django.db import transaction

from django_jobgroups import InvalidArguments, Job, carriers, checks, enqueue_many, signals, tracing
from django_jobgroups.models import JobGroup, JobRecord, Schedule
from django_jobgroups.testing import drain, run
from tests.carriers.samples import (
    ENTRY,
    Tell,
    TellAsync,
    Variables,
    acting_for,
    current,
    in_thread,
    local,
    request_id,
)
from tests.testapp.jobs import Noop
from tests.testapp.models import Account, note, notes

pytestmark = pytest.mark.django_db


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


def test_an_error_that_is_found_last_is_reported_as_the_tenant(carry, connect):
    class NeverCommits(Noop):
        def on_before(self):
            transaction.atomic().__enter__()

    carry("tenant")
    connect(signals.job_errored, lambda **kwargs: note(f"reported as {current.get()}"))
    with acting_for("acme"):
        NeverCommits().enqueue()
    drain(raise_errors=False)
    assert notes() == ["reported as acme"]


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
        Schedule.objects.create(**ENTRY, name="a")
    assert not JobRecord.objects.exists()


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


def test_a_check_warns_of_a_tenancy_package_with_no_carrier(carry, monkeypatch, request):
    request.addfinalizer(tracing.uninstrument)
    tracing.instrument()  # A receiver of job_enqueuing proves nothing about the tenant.
    monkeypatch.setattr(apps, "is_installed", lambda name: name == "django_tenants")
    with pytest.raises(SystemCheckError, match=r"W001.*\n.*carriers.django_tenants"):
        call_command("check", tag=["jobgroups"], fail_level="WARNING")
    carry("tenant")
    call_command("check", tag=["jobgroups"], fail_level="WARNING")


def test_it_warns_of_one_that_only_a_model_uses(monkeypatch):
    model = type("Product", (type("Mixin", (), {"__module__": "django_multitenant.mixins"}),), {})
    monkeypatch.setattr(apps, "get_models", lambda: [model])
    assert "django_multitenant is in use" in checks.check_tenants()[0].msg


def test_a_shipped_carrier_can_be_required():
    assert replace(carriers.django_multitenant, required=True).required
