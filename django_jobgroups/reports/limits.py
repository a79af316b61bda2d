"""Pauses, overrides and keys in words, and what of them keeps a job waiting."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from django.db.models import F, Q, QuerySet
from django.db.models.functions import Now
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_jobgroups.claiming.lanes import Lane
from django_jobgroups.db import encoding
from django_jobgroups.db.local_settings import INDEXES_ONLY
from django_jobgroups.job.eligibility import (
    WAITING_STATES,
    JobState,
)
from django_jobgroups.limits import heads, reports
from django_jobgroups.limits.limit import Limit, Scope, as_further_key, read_further
from django_jobgroups.limits.masking import masked_keys
from django_jobgroups.limits.models import Control
from django_jobgroups.models import JobRecord, Override, Pause
from django_jobgroups.reports import queue_counts
from django_jobgroups.utils import formatting

KEYS_SHOWN = 20


class Keys(NamedTuple):
    loads: list[reports.KeyLoad]
    are_estimated: bool
    is_cut_short: bool


def pauses() -> QuerySet[Any]:
    """The pauses in force, oldest first, each with its ``time_left``."""
    in_force = Pause.objects.filter(Q(until=None) | Q(until__gt=Now()))
    return in_force.annotate(time_left=F("until") - Now()).order_by("set_at", "pk")


def busiest_keys(only: str = "", count: int = KEYS_SHOWN) -> Keys:
    share = queue_counts.share_of_table(queue_counts.SAMPLE_PAGES)
    loads = reports.busiest(count + 1, share, encoding.escaped(only) or None)
    is_counted = bool(only) and all(load.holder_name for load in loads)  # As a first key.
    return Keys(loads[:count], share < 1 and not is_counted, is_cut_short=len(loads) > count)


def shown_names(controls: Collection[Control]) -> dict[str, str]:
    """What is shown of each target."""
    on_keys = [each for each in controls if each.scope in (Scope.KEY, Scope.SNOOZE)]
    noted = {each.target: each.shown_as for each in on_keys if each.shown_as}
    masked = masked_keys({each.target: None for each in on_keys if not each.shown_as}) | noted
    return {each.target: masked.get(each.target, each.target) for each in controls}


def described(some_pauses: Iterable[Pause]) -> list[tuple[Pause, str]]:
    names = shown_names(found := list(some_pauses))
    return [(pause, capfirst(_describe_pause(pause, names[pause.target]))) for pause in found]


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


def masked_subject(scope: str, target: str) -> str:
    if scope != Scope.KEY:
        return subject(scope, target)
    key = encoding.escaped(target)
    on_it = Q(scope__in=[Scope.KEY, Scope.SNOOZE], target=key, shown_as__isnull=False)
    stored = [*Pause.objects.filter(on_it)[:1], *Override.objects.filter(on_it)]
    return subject(scope, shown_names(stored or [Pause(scope=scope, target=key)])[key])


def _describe_pause(pause: Pause, name: str) -> str:
    text = _("%s is paused") % subject(pause.scope, name)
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


def describe_limits(job: JobRecord) -> list[tuple[str, str]]:
    """Each of the job's keys, with the numbers that hold for it."""
    own = limits_of(job)
    overrides = Override.objects.filter(scope=Scope.KEY, target__in=[limit.key for limit in own])
    by_key, found = {override.target: override for override in overrides}, []
    for limit in own:
        text = describe_numbers(limit.concurrency, limit.rate, limit.ordered)
        if override := by_key.get(limit.key):
            numbers = override.concurrency or limit.concurrency, override.rate or limit.rate
            words = {"new": describe_numbers(*numbers, limit.ordered), "own": text or _("none")}
            text = _("%(new)s, by an override (its own: %(own)s)") % words
        found.append((limit.key, text))
    return found


def obstacles_of(job: JobRecord, *, at_limits: bool = False) -> Iterator[str]:
    """The pauses and limits that a waiting job is behind. ``at_limits``: one is known to be."""
    if job.state not in WAITING_STATES:
        return
    keys = [limit.key for limit in limits_of(job)]
    names = masked_keys(dict.fromkeys(keys, job.pk))
    covering = Q(scope=Scope.QUEUE, target=job.queue) | Q(scope=Scope.JOB, target=job.name)
    covering |= Q(scope__in=[Scope.KEY, Scope.SNOOZE], target__in=keys)
    longest = {(p.scope, p.target): p for p in pauses().filter(covering).order_by("until")}
    yield from (_describe_pause(p, names.get(p.target, p.target)) for p in longest.values())
    if holder := _holder_before(job):
        yield _("%(key)s waits for %(job)s, which is %(state)s") % {
            "key": subject(Scope.KEY, names[keys[0]]),
            "job": holder,
            "state": _("waiting") if holder.state == JobState.READY else holder.get_state_display(),
        }
    elif job.state == JobState.READY:
        lane = Lane.of_job(job)
        lane.queue_rate = reports.queue_rates().get(job.queue)
        gated = [lane] if lane.has_gates else []
        for head in filter(None, heads.of_lanes(gated, INDEXES_ONLY, quarantined=job.quarantined)):
            closed = [room for room in head.rooms if room.seconds_to_wait()]
            limited = [room for room in head.rooms if room.rate or (at_limits and room.concurrency)]
            yield from (_describe_room(room, names) for room in closed or limited)


def _holder_before(job: JobRecord) -> JobRecord | None:
    if not (job.limit_key and job.limit_ordered):
        return None
    holders = JobRecord.objects.filter(pk=reports.oldest_of(job.limit_key) or 0, pk__lt=job.pk)
    return holders.only("name", "state").first()


def _describe_room(room: heads.Room, names: Mapping[str, str]) -> str:
    scope, _colon, target = room.gate.partition(":")
    gate = _("its group") if scope == Scope.GROUP else subject(scope, names.get(target, target))
    words = {"gate": gate, "running": room.running}
    if room.is_full:
        template = ngettext(
            "%(gate)s is at its limit, with %(running)d job running",
            "%(gate)s is at its limit, with %(running)d jobs running",
            room.running or 0,
        )
        return template % words
    numbers = describe_numbers(room.concurrency, room.rate)
    return _("%(gate)s is limited to %(numbers)s") % {**words, "numbers": numbers}
