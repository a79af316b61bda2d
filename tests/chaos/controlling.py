"""Pauses and overrides, each with a record of the time in which it certainly held."""

import time
from datetime import timedelta
from random import Random
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.db.models.functions import Now

from django_jobgroups import controls
from django_jobgroups.models import JobRecord
from tests.chaos.fleet import SHARED_QUEUES
from tests.chaos.jobs import Call, SlowWork
from tests.chaos.models import Control

CLASSES = [f"{job.__module__}.{job.__name__}" for job in (Call, SlowWork)]

# They only lower a limit, so a job's own numbers hold at all times. The last must change nothing.
OVERRIDES: dict[str, dict[str, Any]] = {
    "tenant": {"concurrency": 1},
    "quota": {"rate": "3/s"},
    "ordered": {"concurrency": 5},
}
# Not the keys that snooze, since resume() would cut a snooze short.
OWN_KEYS = f"^({'|'.join(OVERRIDES)}):"


def pause(scope: str, target: str, duration: timedelta | None = None) -> None:
    with transaction.atomic():
        until = Now() + duration if duration else None
        record = Control.objects.create(scope=scope, target=target, until=until, is_set=not until)
        controls.pause(**_naming(scope, target), duration=duration)
    Control.objects.filter(pk=record.pk).update(since=Now())


def override(key: str, numbers: dict[str, Any]) -> None:
    with transaction.atomic():
        record = Control.objects.create(scope="override", target=key, is_set=True, **numbers)
        controls.set_limit(key=key, **numbers)
    Control.objects.filter(pk=record.pk).update(since=Now())


def lift(scope: str, target: str) -> None:
    records = Control.objects.filter(scope=scope, target=target, is_set=True)
    records.filter(until=None).update(until=Now())
    if scope == "override":
        controls.clear_limit(key=target)
    else:
        controls.resume(**_naming(scope, target))
    records.update(is_set=False)


def lift_all() -> None:
    for record in Control.objects.filter(is_set=True):
        lift(record.scope, record.target)


def pause_something(dice: Random) -> None:
    """It begins with the last step's pause, so that an outage leaves none behind."""
    own = Q(target__in=[*SHARED_QUEUES, *CLASSES]) | Q(scope="key", target__regex=OWN_KEYS)
    for record in Control.objects.filter(own, is_set=True):
        lift(record.scope, record.target)
    time.sleep(dice.uniform(0.5, 1.5))
    choices = {"queue": SHARED_QUEUES, "job": CLASSES, "key": _busy_keys()}
    # In turn, so that even a short run meets every scope.
    scope = list(choices)[Control.objects.filter(own).count() % len(choices)]
    if choices[scope]:
        seconds = dice.uniform(0.4, 0.8)
        duration = timedelta(seconds=seconds) if dice.random() < 0.3 else None
        pause(scope, dice.choice(choices[scope]), duration)
        time.sleep(seconds)


def override_something(dice: Random) -> None:
    for record in Control.objects.filter(scope="override", is_set=True):
        lift(record.scope, record.target)
    time.sleep(dice.uniform(0.2, 1))
    for key in _busy_keys():
        if dice.random() < 0.5:
            override(key, OVERRIDES[key.partition(":")[0]])
    time.sleep(dice.uniform(1, 2))


def _busy_keys() -> list[str]:
    jobs = JobRecord.objects.filter(state="ready", limit_key__regex=OWN_KEYS)
    return sorted({key for key in jobs.values_list("limit_key", flat=True) if key})


def _naming(scope: str, target: str) -> dict[str, Any]:
    return {scope: target}
