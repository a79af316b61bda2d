import subprocess
import sys
from datetime import timedelta
from typing import TYPE_CHECKING

import pytest
from django.core import checks
from django.db import models
from django.test.utils import isolate_apps

from django_jobgroups import InvalidArguments, Job, UnknownJob, hooks
from django_jobgroups.models import JobRecord
from django_jobgroups.testing import drain, enqueued
from tests.support.internals import registry
from tests.testapp.jobs import Note

if TYPE_CHECKING:
    from fractions import Fraction


@pytest.fixture(autouse=True)
def forget_local_classes():
    known = dict(registry.definitions)
    yield
    registry.definitions.clear()
    registry.definitions.update(known)


def define(name="Sample", bases=(Job,), fields=None, meta=None, **attributes):
    if meta is not None:
        attributes["Meta"] = type("Meta", (), meta)
    body = {"__annotations__": fields or {}, "perform": lambda self: None, **attributes}
    return type(name, bases, {"__module__": __name__, **body})


def test_the_public_names_import_before_django_is_set_up():
    names = (
        "Job, current_job, enqueue_many, hooks, signals, stats, PermanentError, Snooze, "
        "InvalidArguments, GroupClosed"
    )
    code = f"from django_jobgroups import {names}\nclass Early(Job):\n    size: int"
    subprocess.run([sys.executable, "-c", code], env={}, check=True)


def test_fields_are_keyword_only_and_jobs_compare_by_value():
    sample = define(fields={"size": int, "unit": str}, unit="kg")
    assert sample(size=1) == sample(size=1, unit="kg") != sample(size=2)
    with pytest.raises(TypeError):
        sample(1)


@pytest.mark.parametrize(
    "name", ["priority", "queue", "before", "error", "context", "name", "self"]
)
def test_any_other_name_may_be_a_field(db, name):
    sample = define(fields={name: str}, **{name: "default value"})
    record = sample(**{name: "mine"}).enqueue()
    assert (record.queue, record.priority) == ("default", 0)
    assert getattr(enqueued(sample)[0], name) == "mine"
    assert drain() == 1


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({"fields": {"enqueue": int}}, "enqueue cannot be a field"),
        ({"fields": {"on_error": int}}, "on_error cannot be a field"),
        ({"queue": "mail"}, "Sample.queue is an option: move it into `class Meta`"),
        ({"bases": (type("Mixin", (), {"atomic": True}), Job)}, "Mixin.atomic is an option"),
        ({"meta": {"retries": 3}}, "Meta.retries is not an option"),
        ({"meta": {"priority": 101}}, "Meta.priority must be between -100 and 100"),
        ({"meta": {"max_attempts": 0}}, "Meta.max_attempts must be between 1"),
        ({"meta": {"timeout": 30}}, "Meta.timeout must be a timedelta"),
        ({"meta": {"queue": "a,b"}}, "Meta.queue must have no comma"),
        ({"meta": {"atomic": "yes"}}, "Meta.atomic must be True or False"),
        ({"meta": {"aliases": "old"}}, "Meta.aliases must be a list"),
        ({"meta": {"name": "tests.testapp.jobs.Note"}}, "already belongs to"),
        ({"__init__": lambda self: None}, "cannot have an __init__"),
        ({"__post_init__": lambda self: None}, "cannot have an __init__ or __post_init__"),
        ({"bases": (Note,), "label": "new"}, "label is an inherited field: annotate it"),
        ({"perform": lambda self: (yield)}, "must not yield"),
    ],
)
def test_mistakes_are_errors_at_definition(definition, message):
    with pytest.raises((TypeError, ValueError), match=message):
        define(**definition)


def test_hooks_must_have_the_right_shape():
    with pytest.raises(TypeError, match="must yield once"):
        hooks.around_job_attempt(lambda self: None)
    with pytest.raises(TypeError, match="must not yield"):
        hooks.before_job_attempt(lambda self: (yield))
    with pytest.raises(TypeError, match="must be a plain method"):
        define(prepare=staticmethod(hooks.before_job_attempt(lambda: None)))


def test_meta_merges_along_the_mro_except_for_names():
    base = define("Base", meta={"queue": "base", "priority": 1, "name": "base", "aliases": ["old"]})
    mixin = type("Mixin", (), {"Meta": type("Meta", (), {"priority": 2, "atomic": True})})
    options = define(bases=(mixin, base), meta={"max_attempts": 3})._definition.options
    assert (options.queue, options.priority, options.atomic) == ("base", 2, True)
    assert (options.max_attempts, options.timeout) == (3, timedelta(hours=4))
    assert (options.name, options.aliases) == (f"{__name__}.Sample", ())


def test_a_mixin_without_perform_cannot_be_enqueued(db):
    class Mixin(Job):
        size: int

    with pytest.raises(TypeError, match="Mixin has no perform"):
        Mixin(size=1).enqueue()


def test_a_plain_mixins_attribute_is_not_dropped_silently(db):
    class Tenanted:
        schema: str = "public"

        def on_enqueue(self):
            self.schema = "acme"

    with pytest.raises(InvalidArguments, match=r"Sample\.schema would be lost"):
        define(bases=(Tenanted, Job))().enqueue()


def test_a_class_whose_name_was_taken_over_cannot_be_enqueued(db):
    first, second = define(), define()
    second().enqueue()
    with pytest.raises(TypeError, match=r"give each a Meta\.name"):
        first().enqueue()


def test_queued_jobs_survive_a_rename_and_a_change_of_fields(db):
    define("Old", fields={"kept": int, "removed": int})(kept=1, removed=2).enqueue()
    del registry.definitions[f"{__name__}.Old"]
    seen = []
    new = define(
        "New",
        fields={"kept": int, "added": str},
        added="default",
        meta={"aliases": [f"{__name__}.Old"], "removed_fields": ["removed"]},
        perform=lambda self: seen.append(self),
    )
    drain()
    assert seen == [new(kept=1)]


def test_a_stored_name_is_never_imported(db):
    record = define()().enqueue()
    JobRecord.objects.update(name="this.s")
    with pytest.raises(UnknownJob):
        drain()
    assert "this" not in sys.modules
    record.refresh_from_db()
    assert (record.state, record.attempts) == ("scheduled", 0)


def test_an_unknown_job_fails_after_a_day(db):
    record = define()().enqueue()
    JobRecord.objects.update(name="gone")
    drain(raise_errors=False)
    JobRecord.objects.update(unknown_since=models.F("unknown_since") - timedelta(days=1))
    drain(raise_errors=False, include_scheduled=True)
    record.refresh_from_db()
    assert record.failed_at
    assert "No job class has the name 'gone'" in record.last_error


def test_check_reports_annotations_that_cannot_work(db):
    class Hidden(Job):
        share: "Fraction"

        def perform(self):
            pass

    define("Ambiguous", fields={"when": str | timedelta})
    define("Custom", fields={"numbers": list[complex]})
    messages = [error.msg for error in checks.run_checks(tags=["jobgroups"])]
    assert [message.split()[0] for message in messages] == ["Hidden", "Ambiguous", "Custom"]
    with pytest.raises(InvalidArguments, match="'Fraction' is not defined"):
        Hidden(share=1).enqueue()


def test_check_refuses_a_foreign_key_constraint_on_jobs(monkeypatch):
    with isolate_apps("tests.testapp"):

        class Upload(models.Model):  # noqa: DJ008
            job = models.ForeignKey(JobRecord, models.SET_NULL, null=True, related_name="+")

            class Meta:
                app_label = "testapp"

    monkeypatch.setattr("django.apps.apps.get_models", lambda **options: [Upload])
    [error] = checks.run_checks(tags=["jobgroups"])
    assert error.id == "django_jobgroups.E004"
