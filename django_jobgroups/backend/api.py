"""The tasks framework: part of Django from 6.0, and the django-tasks package before."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ImproperlyConfigured
from django.dispatch import Signal

if TYPE_CHECKING or find_spec("django.tasks"):
    from django.tasks import signals, task_backends
    from django.tasks.backends.base import BaseTaskBackend
    from django.tasks.base import Task, TaskContext, TaskError, TaskResult, TaskResultStatus
    from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
    from django.utils.json import normalize_json
elif find_spec("django_tasks"):
    if not (found := version("django-tasks")).startswith("0.12."):
        raise ImproperlyConfigured(
            f"Before Django 6.0, JobGroupsBackend needs django-tasks 0.12, but {found} is "
            "installed. Wagtail 7.0 to 7.2 pin an older one: upgrade Wagtail too."
        )
    from django_tasks import signals, task_backends
    from django_tasks.backends.base import BaseTaskBackend
    from django_tasks.base import Task, TaskContext, TaskError, TaskResult, TaskResultStatus
    from django_tasks.exceptions import InvalidTaskError as InvalidTask
    from django_tasks.exceptions import TaskResultDoesNotExist
    from django_tasks.utils import normalize_json
else:
    raise ImproperlyConfigured("Before Django 6.0, JobGroupsBackend needs django-tasks 0.12.")

# Django's classes are generic only in their stubs.
if TYPE_CHECKING:
    AnyTask = Task[..., Any]
    AnyResult = TaskResult[..., Any]
else:
    AnyTask, AnyResult = Task, TaskResult

__all__ = [
    "AnyResult",
    "AnyTask",
    "BaseTaskBackend",
    "InvalidTask",
    "Task",
    "TaskContext",
    "TaskError",
    "TaskResult",
    "TaskResultDoesNotExist",
    "TaskResultStatus",
    "normalize_json",
    "task_backends",
]

# Each error of Django's, with its name in django-tasks.
TWIN_ERRORS = {
    "InvalidTask": "InvalidTaskError",
    "TaskResultDoesNotExist": "TaskResultDoesNotExist",
    "TaskResultMismatch": "TaskResultMismatch",
}


def signals_named(name: str) -> list[Signal]:
    """The framework's signals of that name. On Django 6, django-tasks may have its own."""
    modules = {signals, sys.modules.get("django_tasks.signals", signals)}
    return [getattr(module, name) for module in modules]


@contextmanager
def errors_of_both_packages() -> Iterator[None]:
    """Let code that still imports django-tasks on Django 6 catch the block's errors too."""
    try:
        yield
    except Exception as error:
        kind: Any = type(error)
        is_from_django = (
            kind.__module__ == "django.tasks.exceptions" and kind.__name__ in TWIN_ERRORS
        )
        if is_from_django and "django_tasks" in sys.modules:
            raise _with_twin(kind)(*error.args).with_traceback(error.__traceback__) from None
        raise


@cache
def _with_twin(kind: type[Exception]) -> type[Exception]:
    twin = getattr(import_module("django_tasks.exceptions"), TWIN_ERRORS[kind.__name__])
    return type(kind.__name__, (kind, twin), {})
