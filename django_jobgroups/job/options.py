"""A job class's ``Meta``, merged along the MRO."""

import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, fields
from datetime import timedelta
from typing import Any

from django_jobgroups.job import habits
from django_jobgroups.utils import validation
from django_jobgroups.utils.annotations import annotated_names

NOT_INHERITED = {"name", "aliases"}

DAY = 24 * 3600


def default_retry_delay(attempt: int) -> timedelta:
    # The jitter spreads out jobs that failed together.
    return timedelta(seconds=min(DAY, (5 + attempt**4) * random.uniform(1, 1.1)))


@dataclass(frozen=True, kw_only=True, slots=True)
class Options:
    name: str
    aliases: Sequence[str] = ()
    queue: str = "default"
    priority: int = 0
    max_attempts: int = 10
    timeout: timedelta = timedelta(hours=4)
    atomic: bool = False
    at_most_once: bool = False
    keep_result: bool = False
    history: bool = True
    discard_if_missing: bool = False
    removed_fields: Sequence[str] = ()
    expires_after: timedelta | None = None
    retry_on: tuple[type[BaseException], ...] = (BaseException,)
    discard_on: tuple[type[BaseException], ...] = ()
    retry_delay: timedelta | Callable[[int], timedelta] | None = None

    @property
    def names(self) -> list[str]:
        return [self.name, *self.aliases]

    def is_last_attempt(self, attempt: int) -> bool:
        return self.at_most_once or attempt >= self.max_attempts

    def delay_after(self, attempt: int) -> timedelta:
        if self.retry_delay is None:
            return default_retry_delay(attempt)
        return self.retry_delay(attempt) if callable(self.retry_delay) else self.retry_delay

    def __post_init__(self) -> None:
        validation.check_label("Meta.name", self.name)
        _check_names("aliases", self.aliases)
        _check_names("removed_fields", self.removed_fields)
        validation.check_queue("Meta.queue", self.queue)
        validation.check_priority("Meta.priority", self.priority)
        validation.check_integer("Meta.max_attempts", self.max_attempts, 1)
        validation.check_period("Meta.timeout", self.timeout)
        if self.expires_after is not None:
            validation.check_period("Meta.expires_after", self.expires_after)
        _check_exceptions("retry_on", self.retry_on)
        _check_exceptions("discard_on", self.discard_on)
        if callable(self.retry_delay):
            habits.check_call("Meta.retry_delay", self.retry_delay, ["attempt"])
        elif self.retry_delay is not None:
            validation.check_delay("Meta.retry_delay", self.retry_delay)
        for flag in ("atomic", "at_most_once", "keep_result", "history", "discard_if_missing"):
            if not isinstance(value := getattr(self, flag), bool):
                raise TypeError(f"Meta.{flag} must be True or False, not {value!r}.")


OPTION_NAMES = [field.name for field in fields(Options)]


def read_options(job_class: type, field_names: Collection[str]) -> Options:
    values: dict[str, Any] = {"name": f"{job_class.__module__}.{job_class.__qualname__}"}
    for base in reversed(job_class.__mro__):
        _refuse_misplaced_options(base, field_names)
        habits.refuse_celerys_words(base)
        if meta := vars(base).get("Meta"):
            for name in _names_in(meta):
                if name == "removed_fields":  # Each mixin answers for its own fields.
                    _check_names(name, meta.removed_fields)
                    values[name] = [*values.get(name, ()), *meta.removed_fields]
                elif name not in NOT_INHERITED or (base is job_class and name in vars(meta)):
                    values[name] = getattr(meta, name)
    return Options(**values)


def _check_names(option: str, names: object) -> None:
    if not isinstance(names, list | tuple):
        raise TypeError(f"Meta.{option} must be a list of names, not {names!r}.")
    for name in names:
        validation.check_label(f"A name in Meta.{option}", name)


def _check_exceptions(option: str, kinds: object) -> None:
    if not isinstance(kinds, tuple) or not all(
        isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds
    ):
        raise TypeError(f"Meta.{option} must be a tuple of exception classes, not {kinds!r}.")


def _names_in(meta: type) -> list[str]:
    names = [name for name in dir(meta) if not name.startswith("_")]
    for name in names:
        if name not in OPTION_NAMES:
            raise TypeError(
                habits.instead_of(name)
                or f"Meta.{name} is not an option; the options are {', '.join(OPTION_NAMES)}."
            )
    return names


def _refuse_misplaced_options(base: type, field_names: Collection[str]) -> None:
    for name in vars(base).keys() & OPTION_NAMES:
        is_field = name in field_names and name in annotated_names(base)
        is_method = hasattr(vars(base)[name], "__get__")
        if not is_field and not is_method:
            raise TypeError(
                f"{base.__name__}.{name} is an option: move it into `class Meta`, "
                "or annotate it to make it an argument."
            )
