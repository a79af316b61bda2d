"""Pauses, overrides and keys in words, and what of them keeps a job waiting."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from django.db.models import BooleanField, F, Q, QuerySet
from django.db.models.functions import Now
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_jobgroups.claiming.lanes import Lane
from django_jobgroups.db import encoding
from django_jobgroups.db.local_settings import INDEXES_ONLY
from django_jobgroups.db.models import OnRow
from django_jobgroups.job.eligibility import (
    DECIDING_COLUMNS,
    WAITING_STATES,
    JobState,
    groups_let_start,
    is_paused,
)
from django_jobgroups.limits import heads, reports
from django_jobgroups.limits.limit import Limit, Scope, as_further_key, read_further
from django_jobgroups.models import JobRecord, Override, Pause
from django_jobgroups.reports import queue_counts
from django_jobgroups.utils import formatting

KEYS_SHOWN = 20


class Keys(NamedTuple):
    loads: list[reports.KeyLoad]
    are_estimated: bool


def pauses() -> QuerySet[Any]:
    """The pauses in force, oldest first, each with its ``time_left``."""
    in_force = Pause.objects.filter(Q(until=None) | Q(until__gt=Now()))
    return in_force.annotate(time_left=F("until") - Now()).order_by("set_at", "pk")


def being_due() -> Q:
    return Q(state=JobState.READY) | Q(state=JobState.SCHEDULED, run_after__lte=Now())


def being_held() -> Q:
    """A filter for the jobs that a group keeps back, or a pause or a key's limit may."""
    is_limited = Q(limit_concurrency__gt=0) | Q(limit_rate__gt="") | Q(limit_ordered=True)
    is_limited |= Q(further_limits__isnull=False) | Q(group_has_limit=True)
    is_limited |= Q(limit_key__in=Override.objects.filter(scope=Scope.KEY).values("target"))
    # A ready job's state answers for its groups, which spares a look at them for each.
    paused = OnRow(is_paused("job"), "job", DECIDING_COLUMNS, BooleanField())
    closed = OnRow(f"NOT {groups_let_start('job')}", "job", DECIDING_COLUMNS, BooleanField())
    unpromoted = Q(state=JobState.SCHEDULED, run_after__lte=Now()) & Q(closed)
    return Q(state=JobState.HELD) | (being_due() & (is_limited | Q(paused))) | unpromoted


def busiest_keys(only: str = "") -> Keys:
    share = queue_counts.share_of_table(queue_counts.SAMPLE_PAGES)
    loads = reports.busiest(KEYS_SHOWN, share, encoding.escaped(only) or None)
    is_counted = bool(only) and all(load.holder_name for load in loads)  # As a first key.
    return Keys(loads, are_estimated=share < 1 and not is_counted)


def having_key(key: str) -> Q:
    return Q(limit_key=key) | Q(further_limits__contains=as_further_key(key))


def limits_of(job: JobRecord) -> list[Limit]:
    """The job's limits as they were stored."""
    if not job.limit_key:
        return []
    numbers: Any = {"concurrency": job.limit_concurrency, "rate": job.limit_rate}
    first = Limit(job.limit_key, ordered=bool(job.limit_ordered), **numbers)
    return [first, *read_further(job.further_limits)]


def subject(scope: str, target: str) -> str:
    templates: dict[str, str] = {Scope.QUEUE: _("the queue “%s”"), Scope.JOB: _("the class “%s”")}
    return templates.get(scope, _("the key “%s”")) % target


def describe_pause(pause: Pause) -> str:
    text = _("%s is paused") % subject(pause.scope, pause.target)
    if time_left := getattr(pause, "time_left", None):
        text += _(" for another %s") % formatting.duration(time_left.total_seconds())
    if pause.scope == Scope.SNOOZE:
        return text + _(", by a snooze")
    if pause.set_by:
        text += _(", by %s") % pause.set_by
    return f"{text} ({pause.reason})" if pause.reason else text


def describe_numbers(concurrency: int | None, rate: str | None, ordered: bool | None = None) -> str:
    parts = [_("in order") if ordered else concurrency and _("%d at once") % concurrency, rate]
    return ", ".join(part for part in parts if part)


def obstacles_of(job: JobRecord) -> Iterator[str]:
    """The pauses and limits that a waiting job is behind."""
    if job.state not in WAITING_STATES:
        return
    covering = Q(scope=Scope.QUEUE, target=job.queue) | Q(scope=Scope.JOB, target=job.name)
    keys = [limit.key for limit in limits_of(job)]
    covering |= Q(scope__in=[Scope.KEY, Scope.SNOOZE], target__in=keys)
    longest_last = pauses().filter(covering).order_by("until")
    yield from {
        (pause.scope, pause.target): describe_pause(pause) for pause in longest_last
    }.values()
    if holder := _holder_before(job):
        yield _("%(key)s waits for %(job)s, which is %(state)s") % {
            "key": subject(Scope.KEY, keys[0]),
            "job": holder,
            "state": holder.get_state_display(),
        }
    elif job.state == JobState.READY and (lane := Lane.of_job(job)).has_gates:
        [head] = heads.of_lanes([lane], INDEXES_ONLY, quarantined=job.quarantined)
        yield from filter(None, map(_describe_room, head.rooms if head else ()))


def _holder_before(job: JobRecord) -> JobRecord | None:
    if not (job.limit_key and job.limit_ordered):
        return None
    holders = JobRecord.objects.filter(pk=reports.oldest_of(job.limit_key) or 0, pk__lt=job.pk)
    return holders.only("name", "state").first()


def _describe_room(room: heads.Room) -> str | None:
    scope, _colon, target = room.gate.partition(":")
    gate = _("its group") if scope == Scope.GROUP else subject(scope, target)
    words = {"gate": gate, "running": room.running, "rate": room.rate}
    if room.is_full:
        template = ngettext(
            "%(gate)s is at its limit, with %(running)d job running",
            "%(gate)s is at its limit, with %(running)d jobs running",
            room.running or 0,
        )
        return template % words
    return _("%(gate)s is limited to %(rate)s") % words if room.rate else None
