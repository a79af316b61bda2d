"""A job's state as people see it, and its reason. The filters agree with ``stats()``."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from django.db.models import BooleanField, Case, Q, TextChoices, Value, When
from django.db.models.functions import Now
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_jobgroups.db import database
from django_jobgroups.db.local_settings import INDEXES_ONLY
from django_jobgroups.db.models import OnRow
from django_jobgroups.job.eligibility import DECIDING_COLUMNS, JobState, groups_let_start, is_paused
from django_jobgroups.limits import reports
from django_jobgroups.limits.limit import Scope
from django_jobgroups.models import JobRecord, Override, Worker
from django_jobgroups.reports import explanation, limits

_IS_PAUSED = Q(OnRow(is_paused("job"), "job", DECIDING_COLUMNS, BooleanField()))
_IS_CLOSED = Q(OnRow(f"NOT {groups_let_start('job')}", "job", DECIDING_COLUMNS, BooleanField()))
_IS_READY, _IS_RUNNING = Q(state=JobState.READY), Q(state=JobState.RUNNING)
_IS_UNPROMOTED = Q(state=JobState.SCHEDULED, run_after__lte=Now())  # Only workers promote jobs.
_IS_DUE = _IS_READY | _IS_UNPROMOTED
_IS_ORPHAN = _IS_RUNNING & Q(worker_id__isnull=False)
_IS_ORPHAN &= ~Q(worker_id__in=Worker.objects.filter(expires_at__gte=Now()).values("pk"))

# What a filter offers: the figures of stats(), under the names that the rows have for them.
FILTERS = {
    JobState.READY: gettext_lazy("runnable"),
    JobState.RUNNING: gettext_lazy("running"),
    JobState.SCHEDULED: gettext_lazy("scheduled"),
    JobState.HELD: gettext_lazy("held"),
    JobState.FAILED: gettext_lazy("failed"),
}


class Standing(TextChoices):
    RUNNABLE = "ready", gettext_lazy("runnable")
    RUNNING = "running", gettext_lazy("running")
    CANCELLING = "cancelling", gettext_lazy("cancelling")
    SCHEDULED = "scheduled", gettext_lazy("scheduled")
    HELD_BY_GROUP = "closed", gettext_lazy("held by its group")
    HELD_BY_PAUSE = "paused", gettext_lazy("held by a pause")
    HELD_BY_LIMIT = "limited", gettext_lazy("held by a limit")
    EXPIRED = "expired", gettext_lazy("expired")
    FAILED = "failed", gettext_lazy("failed")


class JobStates:
    """One look at the limits, which a page's filter and its badges share."""

    def having(self, state: str) -> Q:
        """A filter for one of the ``FILTERS``."""
        match state:
            case JobState.READY:
                return (_IS_DUE & ~self._is_kept_back()) | _IS_ORPHAN
            case JobState.HELD:
                return Q(state=JobState.HELD) | (_IS_DUE & self._is_kept_back())
            case JobState.RUNNING:
                return _IS_RUNNING & ~_IS_ORPHAN
            case JobState.SCHEDULED:
                return Q(state=JobState.SCHEDULED, run_after__gt=Now())
        return Q(state=state)

    def of(self, jobs: Any) -> dict[int, Standing]:
        """The standing of each job in a small queryset."""
        cases = [
            (Q(state=JobState.FAILED), Standing.FAILED),
            (Q(is_cancelled=True), Standing.CANCELLING),
            (_IS_ORPHAN, Standing.RUNNABLE),
            (_IS_RUNNING, Standing.RUNNING),
            (Q(expires_at__lte=Now()), Standing.EXPIRED),
            (Q(state=JobState.HELD) | (_IS_UNPROMOTED & _IS_CLOSED), Standing.HELD_BY_GROUP),
            (~_IS_DUE, Standing.SCHEDULED),
            (_IS_PAUSED, Standing.HELD_BY_PAUSE),
            (self._has_limit, Standing.HELD_BY_LIMIT),
        ]
        whens = (When(condition, Value(standing.value)) for condition, standing in cases)
        first_that_holds = Case(*whens, default=Value(Standing.RUNNABLE.value))
        with database.orm_queries_under(INDEXES_ONLY):
            found = list(jobs.values_list("pk", first_that_holds))
        return {
            pk: Standing.RUNNABLE
            if value == Standing.HELD_BY_LIMIT and pk in self._startable_ids
            else Standing(value)
            for pk, value in found
        }

    def _is_kept_back(self) -> Q:
        # A ready job's state answers for its groups, which spares a look at them for each.
        at_limit = self._has_limit & ~Q(pk__in=self._startable_ids)
        return at_limit | _IS_PAUSED | (_IS_UNPROMOTED & _IS_CLOSED)

    @cached_property
    def _has_limit(self) -> Q:
        has_own = Q(limit_concurrency__gt=0) | Q(limit_rate__gt="") | Q(limit_ordered=True)
        has_own |= Q(further_limits__isnull=False) | Q(group_has_limit=True)
        overridden = Q(limit_key__in=Override.objects.filter(scope=Scope.KEY).values("target"))
        rated = Q(queue__in=list(reports.queue_rates()))
        return _IS_READY & Q(parked=False) & (has_own | overridden | rated)

    @cached_property
    def _startable_ids(self) -> set[int]:
        found = (each.limited_ids for each in reports.startable(exact=False, until_found=False))
        return {int(pk) for ids in filter(None, found) for pk in ids.split(",")}


def reasons_for(job: JobRecord, standing: Standing) -> Iterator[str]:
    """Why the job does not run just now or, if it is being cancelled, why it still does."""
    if standing == Standing.CANCELLING:
        yield _("it has been asked to stop, and runs on until it notices or ends")
    elif standing == Standing.EXPIRED:
        yield _("it has expired, and a worker will discard it")
    elif standing not in (Standing.RUNNING, Standing.FAILED):
        if job.state == JobState.RUNNING:
            yield _("its worker is gone, so another will take it over")
        yield from explanation.keeping_back(job)
        yield from limits.obstacles_of(job, at_limits=standing == Standing.HELD_BY_LIMIT)
        live = Worker.objects.filter(expires_at__gte=Now())
        if not live.filter(Q(queues=[]) | Q(queues__contains=[job.queue])).exists():
            yield _("no live worker serves the queue %s") % job.queue
