"""Running a page's examples in this process, with stand-ins for the reader's own code."""

import shlex
import sys
from types import ModuleType
from unittest.mock import Mock

import django
import pytest
from django.core.management import call_command

from django_jobgroups import Job, signals
from tests.backend.framework import PACKAGE
from tests.support.internals import registry
from tests.support.manual import sections
from tests.testapp.models import Account

COMMAND = "python manage.py jobgroups "


class Page(ModuleType):
    """Its attributes are the names that the examples have defined."""

    def __init__(self, name, settings):
        super().__init__(f"manual_{name}".replace("-", "_"))
        self.unread = {
            heading: found
            for heading, found in sections(f"docs/{name}.md").items()
            if any(kind == "python" or text.startswith(COMMAND) for kind, text in found)
        }
        self._settings = settings
        self.JOBGROUPS = {}

    @property  # So that an example may import a `run` of its own.
    def run(self):
        return self._run

    def _run(self, heading, skip=0, **names):
        vars(self).update(names)
        for kind, text in self.unread.pop(heading)[skip:]:
            if kind == "python":
                self._execute(text.replace("django.tasks", PACKAGE))
            elif text.startswith(COMMAND):
                for line in text.splitlines():
                    call_command(*shlex.split(line, comments=True)[2:])

    def _execute(self, code):
        exec(code, vars(self))
        if code.startswith("# settings.py"):
            for name in {"JOBGROUPS", "TASKS"} & vars(self).keys():
                setattr(self._settings, name, dict(getattr(self, name)))
            call_command("check", tag=["jobgroups"])


@pytest.fixture
def page(db, settings, monkeypatch):
    """Opens a page, whose examples the test then runs by their headings."""
    known = dict(registry.definitions)
    for signal in vars(signals).values():
        if isinstance(signal, signals.LifecycleSignal):
            monkeypatch.setattr(signal, "receivers", list(signal.receivers))

    def open_page(name):
        new = Page(name, settings)
        monkeypatch.setitem(sys.modules, new.__name__, new)
        return new

    yield open_page
    registry.definitions.clear()
    registry.definitions.update(known)


@pytest.fixture
def model(db, monkeypatch):
    """``Account`` plays every model. This gives it attributes, and returns an instance."""

    def with_attributes(**attributes):
        for name, value in attributes.items():
            monkeypatch.setattr(Account, name, value, raising=False)
        return Account.objects.first() or Account.objects.create(name="acme")

    return with_attributes


@pytest.fixture
def mail_in_memory(settings):
    if django.VERSION >= (6, 1):
        settings.MAILERS = {"default": {"BACKEND": "django.core.mail.backends.locmem.EmailBackend"}}


def job_class(name, stored_as=None, result=None, **fields):
    """A job with these fields, whose ``ran`` gets each instance that is performed."""
    ran = Mock(return_value=result)
    meta = {"name": stored_as or f"shop.jobs.{name}", "keep_result": result is not None}
    body = {"__annotations__": fields, "Meta": type("Meta", (), meta), "ran": ran}
    return type(name, (Job,), {**body, "perform": lambda self: ran(self)})
