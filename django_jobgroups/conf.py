"""The ``JOBGROUPS`` setting, parsed once."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from django_jobgroups.utils.validation import (
    check_delay,
    check_integer,
    check_period,
    check_queue,
    check_rate,
)

DEFAULTS: dict[str, Any] = {
    "DATABASE": "default",
    "LISTEN_DATABASE": "default",
    "WORKER_TIMEOUT": timedelta(seconds=30),
    "POLL_INTERVAL": timedelta(seconds=1),
    "KEEP_FINISHED": timedelta(days=7),
    "KEEP_HISTORY": timedelta(days=7),
    "HISTORY_LIMIT": 1_000_000,
    "RATE_LIMITS": {},
    "SCHEDULE": {},
    "CARRY": [],
    "EAGER": False,
}


@dataclass(frozen=True, kw_only=True)
class Conf:
    database: str
    listen_database: str | None
    worker_timeout: timedelta
    poll_interval: timedelta
    keep_finished: timedelta
    keep_history: timedelta
    history_limit: int
    rate_limits: Mapping[str, str]
    schedule: Mapping[str, Any]
    carry: tuple[str, ...]
    eager: bool


@cache
def conf() -> Conf:
    try:
        return _parse(getattr(settings, "JOBGROUPS", {}))
    except (TypeError, ValueError) as error:
        raise ImproperlyConfigured(f"JOBGROUPS: {error}") from None


@receiver(setting_changed)
def _forget(setting: str, **kwargs: object) -> None:
    if setting == "JOBGROUPS":
        conf.cache_clear()


def _parse(given: dict[str, Any]) -> Conf:
    _check_mapping("the setting", given)
    for name in given:
        if name not in DEFAULTS:
            raise ValueError(f"unknown setting {name!r}; the settings are {', '.join(DEFAULTS)}.")
    # Notifications never leave their database, so listen where the jobs are.
    values = {**DEFAULTS, "LISTEN_DATABASE": given.get("DATABASE", "default"), **given}

    _check_alias("DATABASE", values["DATABASE"])
    if values["LISTEN_DATABASE"] is not None:
        _check_alias("LISTEN_DATABASE", values["LISTEN_DATABASE"])
    check_period("WORKER_TIMEOUT", values["WORKER_TIMEOUT"])
    check_period("POLL_INTERVAL", values["POLL_INTERVAL"])
    for name in ("KEEP_FINISHED", "KEEP_HISTORY"):
        check_delay(name, values[name])
        if values[name] < timedelta(0):
            raise ValueError(f"{name} must not be negative.")
    check_integer("HISTORY_LIMIT", values["HISTORY_LIMIT"], 1)
    _check_mapping("SCHEDULE", values["SCHEDULE"])
    _check_mapping("RATE_LIMITS", values["RATE_LIMITS"])
    for queue, rate in values["RATE_LIMITS"].items():
        check_queue("A queue in RATE_LIMITS", queue)
        check_rate(f"RATE_LIMITS[{queue!r}]", rate)
    if not isinstance(values["EAGER"], bool):
        raise TypeError(f"EAGER must be True or False, not {values['EAGER']!r}.")
    paths = values["CARRY"]
    if not isinstance(paths, list | tuple) or not all(isinstance(path, str) for path in paths):
        raise TypeError(f"CARRY must be a list of dotted paths, not {paths!r}.")
    values["CARRY"] = tuple(paths)
    return Conf(**{name.lower(): value for name, value in values.items()})


def _check_mapping(what: str, value: object) -> None:
    if not isinstance(value, Mapping):
        raise TypeError(f"{what} must be a dict, not {value!r}.")


def _check_alias(what: str, alias: object) -> None:
    if alias not in list(settings.DATABASES):
        raise ValueError(f"{what} is {alias!r}, which is not in DATABASES.")
