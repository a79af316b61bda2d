"""Every use of Django's private names that a web process needs.

What only running jobs needs is in ``compat.worker``, so that a change there cannot stop a site.
"""

import asyncio
from collections.abc import Callable, Container
from contextlib import suppress
from contextvars import Context, copy_context
from functools import cache, partial, wraps
from itertools import chain
from typing import IO, Any, Self, TypeVar

from asgiref import sync
from django import db
from django.core.management.base import OutputWrapper
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model, QuerySet
from django.db.models.base import ModelState
from django.db.models.deletion import Collector
from django.db.transaction import Atomic, get_connection
from django.dispatch import Signal
from django.utils.functional import LazyObject, empty

M = TypeVar("M", bound=Model)
Function = Callable[[], Any]

TASK_PACKAGES = ("django.tasks", "django_tasks")


def transaction_depth(connection: BaseDatabaseWrapper) -> int:
    return len(connection.atomic_blocks)


def roll_back_innermost_block(connection: BaseDatabaseWrapper) -> None:
    connection.needs_rollback = True
    with suppress(db.Error):
        connection.atomic_blocks[-1].__exit__(None, None, None)


def close_with_its_blocks(connection: BaseDatabaseWrapper) -> None:
    """Close a connection even inside an atomic block, where ``close()`` would keep it."""
    connection.in_atomic_block = connection.closed_in_transaction = False
    connection.needs_rollback = False
    connection.atomic_blocks.clear()
    with suppress(db.Error):
        connection.close()


def is_in_own_atomic_block(connection: BaseDatabaseWrapper) -> bool:
    """Whether a block is open beside those that a ``TestCase`` has put around its test."""
    return not all(vars(block)["_from_testcase"] for block in connection.atomic_blocks)


@cache
def after_atomic_blocks(callback: Callable[[BaseDatabaseWrapper, bool], None]) -> None:
    """Call back after each block, saying if it raised. A ``TestCase`` runs no ``on_commit``."""
    leave = Atomic.__exit__

    @wraps(leave)
    def leave_and_call_back(block: Atomic, kind: Any, error: Any, traceback: Any) -> None:
        leave(block, kind, error, traceback)
        callback(get_connection(block.using), kind is not None or vars(block)["_from_testcase"])

    Atomic.__exit__ = leave_and_call_back  # type: ignore[method-assign]


def commit_callbacks(connection: BaseDatabaseWrapper) -> list[Callable[[], object]]:
    return [callback for _, callback, _ in connection.run_on_commit]


def count_commit_callbacks(connection: BaseDatabaseWrapper) -> int:
    return len(connection.run_on_commit)


def drop_commit_callbacks(connection: BaseDatabaseWrapper, keep: int) -> None:
    del connection.run_on_commit[keep:]


def is_saved(instance: Model) -> bool:
    return not instance._state.adding and instance._is_pk_set()


def loaded_instance(model: type[M], alias: str, values: dict[str, Any]) -> M:
    """As ``from_db()`` in a fifth of the time, for a model with no descriptors of its own."""
    instance, state = model.__new__(model), ModelState()
    state.db, state.adding = alias, False
    vars(instance).update(values, _state=state)
    return instance


def chosen_database(queryset: QuerySet[Any]) -> str | None:
    """The alias that was given to ``using()``."""
    alias: str | None = vars(queryset)["_db"]
    return alias


def delete_with_related(
    queryset: QuerySet[Any], skipped_tables: Container[str]
) -> tuple[int, dict[str, int]]:
    """As ``QuerySet.delete()``, but without a look at the rows of some related tables."""

    class SkippingCollector(Collector):
        def related_objects(self, related_model: Any, *args: Any) -> Any:
            rows = super().related_objects(related_model, *args)
            return rows.none() if related_model._meta.db_table in skipped_tables else rows

    collector = SkippingCollector(using=queryset.db, origin=queryset)
    collector.collect(queryset.all())
    return collector.delete()


def live_receivers(signal: Signal, sender: type) -> list[Callable[..., Any]]:
    """The sync receivers, and then the async ones."""
    return list(chain(*signal._live_receivers(sender))) if signal.receivers else []


def forget_running_loop() -> None:
    """Make this thread look free of an event loop, or Django would close no connection on it."""
    asyncio._set_running_loop(None)


def adopt_context(context: Context) -> None:
    """Take over another thread's variables, those behind Django's time zone and language too."""
    sync._restore_context(context)


def call_with_locals(function: Function) -> Any:
    """Call an executor's function so that it sees asgiref's locals, such as Django's language.

    asgiref hides those from other threads. ``asyncio.to_thread()`` brings a context of its own.
    """
    adopt_context(copy_context())
    if isinstance(own := getattr(getattr(function, "func", None), "__self__", None), Context):
        own.run(adopt_context, own)
    return function()


@cache
def wrap_calls_to_threads(wrap: Callable[[Function, object], Function]) -> None:
    """Have every event loop wrap what it gives to its default executor, which may be None yet."""
    run_in_executor = asyncio.BaseEventLoop.run_in_executor

    @wraps(run_in_executor)
    def wrap_and_run(loop: Any, executor: Any, func: Any, *args: Any) -> Any:
        if executor is None:
            func, args = wrap(partial(func, *args), loop._default_executor), ()
        return run_in_executor(loop, executor, func, *args)

    asyncio.BaseEventLoop.run_in_executor = wrap_and_run  # type: ignore[method-assign,assignment]


def unwrap(value: Any) -> Any:
    """What a lazy object stands for, if it is loaded. isinstance() would load it."""
    while issubclass(type(value), LazyObject) and value._wrapped is not empty:
        value = value._wrapped
    return value


def evaluated(value: Any) -> Any:
    """What a lazy object stands for, however often it is wrapped."""
    while issubclass(type(value), LazyObject):
        if value._wrapped is empty:
            value._setup()
        value = value._wrapped
    return value


def stream_behind(output: OutputWrapper) -> IO[str]:
    """A command's own stream, which adds no line endings."""
    stream: IO[str] = vars(output)["_out"]
    return stream


class AnyCreateOptions:
    """Lets ``get_or_create()`` pass on the options of ``create()`` that are not columns."""

    def _extract_model_params(self, defaults: Any, **lookup: Any) -> dict[str, Any]:
        return {**{k: v for k, v in lookup.items() if "__" not in k}, **(defaults or {})}


class PageableIds(list[int]):
    """Stands in for a queryset while the admin's list is paginated."""

    def _clone(self) -> Self:
        return self
