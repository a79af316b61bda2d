"""A worker finds tasks wherever they live, and a row can make it reach nothing else."""

import pytest

from django_jobgroups.backend import as_job
from django_jobgroups.models import JobRecord, Result
from tests.backend import examples
from tests.backend.framework import BACKEND, PACKAGE, tasks_setting
from tests.testapp.models import notes

NOTE = "from tests.testapp.models import note\n"
TRAP = f"{NOTE}note('imported ' + __name__)\n"
BODY = "def work(): note(__name__)\n"

PROJECT = {
    "shop/__init__.py": "urlpatterns = []",
    "shop/jobs.py": f"{NOTE}from django.utils.functional import SimpleLazyObject\n"
    "lazy = SimpleLazyObject(lambda: note('evaluated'))",
}
FOUND = {
    "shop/models.py": f"from {PACKAGE} import task\n{NOTE}@task\n{BODY}",
    "shop/tasks.py": f"{NOTE}from tests.backend.framework import task\n@task\n{BODY}",
    "shop/mail/receipts.py": f"{NOTE}from {PACKAGE} import task\n@task(priority=1)\n{BODY}",
    "shop/aliased/__init__.py": f"{NOTE}from {PACKAGE} import task as later\n@later\n{BODY}",
    "loose.py": f"{NOTE}import {PACKAGE} as tasks\n@tasks.task\n{BODY}",
}
NOT_FOUND = {
    "trap/__init__.py": TRAP,
    "trap/plain.py": TRAP + BODY,
    "trap/foreign.py": f"{TRAP}from functools import cache as task\n@task\n{BODY}",
    "trap/sibling.py": f"{TRAP}from {PACKAGE} import task\n@task\ndef other(): pass\n{BODY}",
    "broken.py": f"from {PACKAGE} import task\nraise SystemExit\n@task\n{BODY}",
}


def task_in(file):
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".") + ".work"


@pytest.fixture
def work_on(jobworker, tmp_path):
    for name, source in {**PROJECT, **FOUND, **NOT_FOUND}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)

    def work_on(names, tasks):
        for name in names:
            JobRecord.objects.filter(pk=as_job(examples.echo).enqueue().pk).update(name=name)
        apps = ["django.contrib.contenttypes", "shop", "django_jobgroups", "tests.testapp"]
        worker = jobworker(
            "--burst",
            settings={"TASKS": tasks, "INSTALLED_APPS": apps, "ROOT_URLCONF": "shop"},
            env={"PYTHONPATH": str(tmp_path)},
        )
        assert worker.wait() == 0

    return work_on


def test_only_real_tasks_are_imported_and_called(work_on):
    tasks = [task_in(file) for file in FOUND]
    others = [
        *(task_in(file) for file in NOT_FOUND),
        *("os.abort", "tests.backend.examples.not_a_task", "tests.backend.examples.task"),
        *("tests.backend.examples.echo.func", "tests.backend.examples.echo@unknown"),
        *("work", ".work", "trap..work", "trap/plain.work", "__main__.work", "nowhere.work"),
        *("shop.jobs.lazy", "django_jobgroups.backend.jobs.TaskJob"),
    ]

    work_on(tasks + others, tasks_setting())

    assert sorted(f"{module}.work" for module in notes()) == sorted(tasks)
    assert sorted(JobRecord.objects.values_list("name", flat=True)) == sorted(others)
    assert not JobRecord.objects.filter(last_error="").exists()


def test_a_task_declared_for_another_backend_can_be_sent_here(work_on):
    tasks = {
        **tasks_setting(f"{PACKAGE}.backends.dummy.DummyBackend"),
        "jobs": {"BACKEND": BACKEND},
    }
    work_on(["shop.tasks.work@jobs", "shop.tasks.work"], tasks)
    assert Result.objects.get().name == "shop.tasks.work@jobs"
    assert notes() == ["shop.tasks"]
