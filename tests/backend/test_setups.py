"""Projects whose packages or settings do not quite fit."""

import sys

import django
import pytest
from django_tasks import exceptions as package_exceptions
from django_tasks import signals as package_signals

from django_jobgroups.testing import drain
from tests.backend import examples
from tests.backend.framework import task, tasks_setting
from tests.support.processes import database_settings


@pytest.mark.django_db
def test_code_that_imports_django_tasks_hears_each_signal_once_and_catches_errors(connect):
    heard = []
    for name in ("task_enqueued", "task_started", "task_finished"):
        connect(getattr(package_signals, name), lambda name=name, **kwargs: heard.append(name))
    result = examples.add.enqueue(1, 2)
    drain()
    assert heard == ["task_enqueued", "task_started", "task_finished"]
    with pytest.raises(package_exceptions.TaskResultDoesNotExist):
        examples.add.get_result("0")
    with pytest.raises(package_exceptions.TaskResultMismatch):
        task(examples.echo.func).get_result(result.id)  # Declared under this backend.
    with pytest.raises(package_exceptions.InvalidTaskError):
        examples.add.using(queue_name="unknown").enqueue(1, 2)


@pytest.mark.skipif(django.VERSION >= (6,), reason="Django has the framework.")
def test_an_older_django_tasks_is_named(manage, tmp_path):
    (folder := tmp_path / "django_tasks-0.8.1.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: django-tasks\nVersion: 0.8.1\n")
    program = [sys.executable, "-c", "import django_jobgroups.backend"]
    started = manage(program=program, env={"PYTHONPATH": str(tmp_path)})
    assert started.wait() == 1
    assert "needs django-tasks 0.12, but 0.8.1 is installed" in started.output


def test_check_reports_the_backend_without_the_app(manage, tmp_path):
    (tmp_path / "shop_urls.py").write_text(
        "from tests.backend.framework import task\nurlpatterns = []\n@task\ndef bill(): pass"
    )
    settings = {"INSTALLED_APPS": [], "TASKS": tasks_setting(), "ROOT_URLCONF": "shop_urls"}
    check = manage("check", settings=settings, env={"PYTHONPATH": str(tmp_path)})
    assert check.wait() == 1
    assert "django_jobgroups is not in INSTALLED_APPS" in check.output


class OnlyDefault:
    def allow_migrate(self, db, app_label, **hints):
        return db == "default"


def test_a_router_that_keeps_the_tables_from_being_made_is_named(jobworker):
    databases = {"default": database_settings(), "jobs": database_settings()}
    settings = {"DATABASES": databases, "DATABASE_ROUTERS": [f"{__name__}.OnlyDefault"]}
    worker = jobworker(settings={**settings, "TASKS": tasks_setting()}, DATABASE="jobs")
    assert worker.wait() == 1
    assert "A router keeps `migrate` from creating" in worker.output
