"""The task that both django.tasks backends run."""

from importlib import import_module

import django

from benchmarks import tally

tasks = import_module("django.tasks" if django.VERSION >= (6, 0) else "django_tasks")


@tasks.task  # type: ignore[untyped-decorator]
def no_op(number: int) -> int:
    tally.no_op(number)
    return number
