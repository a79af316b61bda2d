"""A schedule entry, whether it is in ``JOBGROUPS["SCHEDULE"]`` or in the database."""

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from django.conf import settings

from django_jobgroups.carriers import carrying
from django_jobgroups.conf import conf
from django_jobgroups.db import encoding
from django_jobgroups.exceptions import UnknownJob
from django_jobgroups.job import enqueueing, origin, registry
from django_jobgroups.job.enqueueing import EnqueueOptions
from django_jobgroups.job.masking import Masker
from django_jobgroups.job.origin import TRACE_KEY
from django_jobgroups.masking.errors import masked_error
from django_jobgroups.schedule.cron import Cron
from django_jobgroups.utils import validation
from django_jobgroups.utils.formatting import similar

if TYPE_CHECKING:
    from django_jobgroups.job.base import Job


KEYS = (
    "job",
    "cron",
    "every",
    "arguments",
    "timezone",
    "queue",
    "priority",
    "expires_after",
    "overlap",
)
SHORTEST_INTERVAL = timedelta(seconds=1)


class Interval:
    """Times that count on from the last, so that entries which are alike do not fire together."""

    def __init__(self, every: timedelta) -> None:
        validation.check_period("'every'", every)
        if every < SHORTEST_INTERVAL:
            raise ValueError("'every' must be a second or more.")
        self._every = every

    def next_after(self, after: datetime) -> datetime:
        return after + self._every

    def latest_between(self, after: datetime, until: datetime) -> datetime | None:
        count = (until - after) // self._every
        return after + count * self._every if count > 0 else None


class Entry:
    """Raises ``TypeError`` or ``ValueError`` if it is malformed.

    The arguments are Python values or, if it ``is_stored``, the JSON for them. With ``metadata``,
    its job is built and enqueued where that was noted, not where the caller is, and inherits it.
    """

    def __init__(
        self,
        name: str,
        setting: Mapping[str, Any],
        *,
        is_stored: bool = False,
        metadata: str | None = None,
    ) -> None:
        validation.check_label("An entry's name", name)
        if not isinstance(setting, Mapping):
            raise TypeError(f"An entry must be a dict, not {setting!r}.")
        for key in setting:
            if key not in KEYS:
                raise ValueError(f"Unknown key {key!r}; the keys are {', '.join(KEYS)}.")
        if "cron" in setting and "every" in setting:
            raise ValueError("Give 'cron' or 'every', not both.")
        for key in ("job",) if "every" in setting else ("job", "cron"):
            if not isinstance(setting.get(key), str):
                raise TypeError(f"{key!r} must be a string, not {setting.get(key)!r}.")

        self.name = name
        self.is_stored = is_stored
        self._metadata = metadata
        self.job_name: str = setting["job"]
        self.expression: str = setting.get("cron", "")
        self.every: timedelta | None = setting.get("every")
        self.zone = zone_named(setting.get("timezone", settings.TIME_ZONE))
        self.times = (
            Interval(setting["every"]) if "every" in setting else Cron(self.expression, self.zone)
        )
        self.arguments = setting.get("arguments", {})
        if not isinstance(self.arguments, Mapping):
            raise TypeError(f"'arguments' must be a dict, not {self.arguments!r}.")
        self.overlap = setting.get("overlap", True)
        if not isinstance(self.overlap, bool):
            raise TypeError(f"'overlap' must be True or False, not {self.overlap!r}.")
        self.options = EnqueueOptions(
            queue=setting.get("queue"),
            priority=setting.get("priority"),
            expires_after=setting.get("expires_after"),
        )
        enqueueing.resolve_options(self.options)

    @property
    def rule(self) -> str:
        """Changes when the entry's times do."""
        if self.every:
            return f"every {self.every.total_seconds()}"
        return " ".join([*self.expression.upper().split(), self.zone.key])

    def check(self) -> None:
        """Raise if its job could not be enqueued."""
        with self._at_its_origin():
            job = self.build_job()
            job._definition.arguments.dump(job, carrying.refuse_if_foreign)

    def enqueue(self) -> int:
        """Return the job's id. An entry in the settings has no tenant, whoever starts it."""
        place = self._at_its_origin() if self.is_stored else carrying.entered(None)
        with self._masking_errors(), place:
            inherited = carrying.from_stored(self._metadata)
            inherited.pop(TRACE_KEY, None)  # Or years of jobs would join one request's trace.
            return int(enqueueing.enqueue(self.build_job(), None, inherited, **self.options)["id"])

    def build_job(self) -> "Job":
        try:
            return job_class_named(self.job_name)._from_entry(
                self.arguments, are_json=self.is_stored
            )
        except UnknownJob as error:
            raise ValueError(error) from None

    @contextmanager
    def _masking_errors(self) -> Iterator[None]:
        """An error of the job's own code is logged and stored, and may repeat a secret."""
        try:
            yield
        except Exception as error:
            secrets = masker_for(self.job_name, self.arguments, self._metadata or "").secrets
            if (masked := masked_error(error, secrets)) is error:
                raise
            raise masked from masked.__cause__

    def _at_its_origin(self) -> AbstractContextManager[None]:
        if self._metadata is None:
            return nullcontext()
        return origin.restored(self.job_name, self._metadata)


def masker_for(job_name: str, arguments: object, metadata: str) -> Masker:
    """For an entry's errors, also if it is malformed. Its arguments need not be JSON."""
    return Masker(job_name, json.dumps(arguments, default=str, skipkeys=True), metadata)


def times_of(rule: str) -> Interval | Cron:
    """The times that ``Entry.rule`` stands for."""
    first, _, last = rule.rpartition(" ")
    return (
        Interval(timedelta(seconds=float(last)))
        if first == "every"
        else Cron(first, zone_named(last))
    )


def settings_by_name() -> dict[str, Any]:
    """The entries in the settings, under the names that their rows have."""
    return {
        encoding.escaped(name) if isinstance(name, str) else name: setting
        for name, setting in conf().schedule.items()
    }


def job_class_named(name: str) -> type["Job"]:
    definition = registry.find(name)
    if definition is None or definition.is_abstract:
        alike = "".join(f" Did you mean {each}?" for each in similar(name, registry.names())[:1])
        raise ValueError(f"No job has the name {name!r}.{alike}")
    return definition.job_class


def zone_named(name: str | ZoneInfo) -> ZoneInfo:
    try:
        return ZoneInfo(str(name))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone, such as 'Europe/Berlin'.") from None
