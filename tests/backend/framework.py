"""What a project imports from the tasks framework of its Django version."""

from importlib import import_module
from importlib.util import find_spec

PACKAGE = "django.tasks" if find_spec("django.tasks") else "django_tasks"
BACKEND = "django_jobgroups.backend.JobGroupsBackend"

task = import_module(PACKAGE).task
exceptions = import_module(f"{PACKAGE}.exceptions")


def tasks_setting(backend=BACKEND, **options):
    return {"default": {"BACKEND": backend, "QUEUES": ["default", "mail"], "OPTIONS": options}}
