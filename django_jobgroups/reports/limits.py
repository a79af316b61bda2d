"""Pauses, overrides and keys in words, and what of them keeps a job waiting."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from django.db.models import BooleanField, F, Q, QuerySet
from django.db.models.functions import Now
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_jobgroups.claiming.lanes import UNGROUPED, Lane
from django_jobgroups.db import encoding
from django_jobgroups.db.models import OnRow
from django_jobgroups.job.eligibility import (
    DECIDING_COLUMNS,
    WAITING_STATES,
    JobState,
    groups_let_start,
    is_paused,
)
from django_jobgroups.limits import keys, reports
from django_jobgroups.limits.limit import Scope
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
    is_limited |= Q(limit_key__in=Override.objects.filter(scope=Scope.KEY).values("target"))
    # A ready job's state answers for its groups, which spares a look at them for each.
    paused = OnRow(is_paused("job"), "job", DECIDING_COLUMNS, BooleanField())
    closed = OnRow(f"NOT {groups_let_start('job')}", "job", DECIDING_COLUMNS, BooleanField())
    unpromoted = Q(state=JobState.SCHEDULED, run_after__lte=Now()) & Q(closed)
    return Q(state=JobState.HELD) | (being_due() & (is_limited | Q(paused))) | unpromoted


def busiest_keys(only: str = "") -> Keys:
    if only:
        return Keys(reports.load_of(encoding.escaped(only)), are_estimated=False)
    share = queue_counts.share_of_table(queue_counts.SAMPLE_PAGES)
    return Keys(reports.busiest(KEYS_SHOWN, share), are_estimated=share < 1)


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
    if job.limit_key:
        covering |= Q(scope__in=[Scope.KEY, Scope.SNOOZE], target=job.limit_key)
    longest_last = pauses().filter(covering).order_by("until")
    yield from {pause.scope: describe_pause(pause) for pause in longest_last}.values()
    if job.limit_key:
        yield from _obstacles_of_key(job, job.limit_key)


def _obstacles_of_key(job: JobRecord, key: str) -> Iterator[str]:
    running, oldest_id = reports.running_and_oldest(key)
    words = {"key": subject(Scope.KEY, key), "running": running}
    override = Override.objects.filter(scope=Scope.KEY, target=key).first() or Override()
    concurrency = 1 if job.limit_ordered else override.concurrency or job.limit_concurrency
    holders = JobRecord.objects.filter(pk=oldest_id or 0).exclude(pk=job.pk).only("name", "state")
    if job.limit_ordered and (holder := holders.first()):
        yield _("%(key)s waits for %(job)s, which is %(state)s") % {
            **words,
            "job": holder,
            "state": holder.get_state_display(),
        }
    elif job.state == JobState.READY and concurrency and running >= concurrency:
        template = ngettext(
            "%(key)s is at its limit, with %(running)d job running",
            "%(key)s is at its limit, with %(running)d jobs running",
            running,
        )
        yield template % words
    elif job.state == JobState.READY:
        lane = Lane(job.queue, job.priority, UNGROUPED, job.pk, job.name, key)
        [head] = keys.heads([lane], quarantined=job.quarantined)
        if head and head.rate:
            yield _("%(key)s is limited to %(rate)s") % {**words, "rate": head.rate}
