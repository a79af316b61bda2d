"""The entries of ``JOBGROUPS["SCHEDULE"]``."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from django.conf import settings

from django_jobgroups import enqueueing
from django_jobgroups.conf import conf
from django_jobgroups.definition import registry
from django_jobgroups.enqueueing import EnqueueOptions
from django_jobgroups.job import Job
from django_jobgroups.schedule.cron import Cron
from django_jobgroups.utils import validation

KEYS = ("job", "cron", "arguments", "timezone", "queue", "priority")


class Entry:
    """Raises ``TypeError`` or ``ValueError`` if the setting is malformed."""

    def __init__(self, name: str, setting: Mapping[str, Any]) -> None:
        validation.check_label("An entry's name", name)
        if not isinstance(setting, Mapping):
            raise TypeError(f"An entry must be a dict, not {setting!r}.")
        for key in setting:
            if key not in KEYS:
                raise ValueError(f"Unknown key {key!r}; the keys are {', '.join(KEYS)}.")
        for key in ("job", "cron"):
            if not isinstance(setting.get(key), str):
                raise TypeError(f"{key!r} must be a string, not {setting.get(key)!r}.")

        self.name = name
        self.job_name: str = setting["job"]
        self.expression: str = setting["cron"]
        self.zone = _zone(setting.get("timezone", settings.TIME_ZONE))
        self.cron = Cron(self.expression, self.zone)
        self.arguments = setting.get("arguments", {})
        if not isinstance(self.arguments, Mapping):
            raise TypeError(f"'arguments' must be a dict, not {self.arguments!r}.")
        self.options = EnqueueOptions(queue=setting.get("queue"), priority=setting.get("priority"))
        enqueueing.place(self.options)

    @property
    def rule(self) -> str:
        """Changes when the entry's slots do."""
        return " ".join([*self.expression.upper().split(), self.zone.key])

    def build_job(self) -> Job:
        definition = registry.find(self.job_name)
        if definition is None or definition.is_abstract:
            raise ValueError(f"No job has the name {self.job_name!r}.")
        # A task's arguments are its function's, not the fields of its job class.
        build = getattr(definition.job_class, "_from_schedule", definition.job_class)
        job: Job = build(**self.arguments)
        return job


@dataclass(frozen=True, kw_only=True)
class Upcoming:
    name: str
    job: str
    cron: str
    timezone: str
    next_run: datetime


def upcoming() -> list[Upcoming]:
    """Each well-formed entry with its next slot, soonest first."""
    now = datetime.now(UTC)
    found = []
    for name, setting in conf().schedule.items():
        with suppress(TypeError, ValueError):  # The system checks report these.
            entry = Entry(name, setting)
            found.append(
                Upcoming(
                    name=name,
                    job=entry.job_name,
                    cron=entry.expression,
                    timezone=entry.zone.key,
                    next_run=entry.cron.next_slot(now),
                )
            )
    return sorted(found, key=lambda entry: entry.next_run)


def _zone(name: str | ZoneInfo) -> ZoneInfo:
    try:
        return ZoneInfo(str(name))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone, such as 'Europe/Berlin'.") from None
