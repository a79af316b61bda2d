"""An operator's orders to groups, queues and keys, each with a sentence on what came of it."""

from datetime import timedelta
from typing import Any, NamedTuple

from django.db.models import Q
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from django_jobgroups import controls
from django_jobgroups.db import encoding
from django_jobgroups.job.eligibility import JobState
from django_jobgroups.job.models import JobRecordQuerySet
from django_jobgroups.limits.limit import Scope
from django_jobgroups.masking.secrets import MASK
from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.reports import targets
from django_jobgroups.reports.limits import describe_numbers, masked_subject
from django_jobgroups.reports.relatives import jobs_inside
from django_jobgroups.utils import formatting
from django_jobgroups.utils.formatting import label


class ActionResult(NamedTuple):
    changed: bool
    message: str
    # The group to which the failed jobs of an ended one have moved.
    successor: JobGroup | None = None


def block(group: JobGroup) -> ActionResult:
    if group.block():
        return ActionResult(True, _("Blocked “%s”.") % label(group))
    return _unchanged(group, _("“%s” is blocked already."))


def unblock(group: JobGroup) -> ActionResult:
    if not group.unblock():
        return _unchanged(group, _("“%s” is not blocked."))
    if group.waiting:
        return ActionResult(
            True, _("Unblocked “%s”. It still waits for earlier stages.") % label(group)
        )
    return ActionResult(True, _("Unblocked “%s”.") % label(group))


def cancel(group: JobGroup, reason: str, interrupt: bool = False) -> ActionResult:
    if not group.cancel(reason, interrupt=interrupt):
        return _unchanged(group, _("“%s” no longer exists."))
    message = _("Cancelled “%s”.") % label(group)
    if running := jobs_inside(group, JobRecord.objects.filter(state=JobState.RUNNING)).count():
        message += " " + _("Still running in it: %s.") % formatting.jobs(running)
    return ActionResult(True, message)


def interrupt(group: JobGroup) -> ActionResult:
    if group.state == JobGroup.State.CANCELLING and group.cancel(interrupt=True):
        return ActionResult(True, _("Asked the running jobs of “%s” to stop.") % label(group))
    return _unchanged(group, _("“%s” is not being cancelled."))


def retry_failed(group: JobGroup, error_type: str | None = None) -> ActionResult:
    failures = failures_of(group, error_type)
    count = failures.count()
    if not count:
        return _no_failures(group)
    words = {"jobs": formatting.failed_jobs(count), "group": label(group)}
    if successor := group.retry_failed(among=failures):
        message = _("“%(group)s” has ended. Retried its %(jobs)s in the new group %(id)d.")
        return ActionResult(True, message % {**words, "id": successor.pk}, successor)
    return ActionResult(True, _("Retried %(jobs)s of “%(group)s”.") % words)


def discard_failed(group: JobGroup, error_type: str | None, only: Q) -> ActionResult:
    count = failures_of(group, error_type).filter(only).delete()[0]
    if not count:
        return _no_failures(group)
    words = {"jobs": formatting.failed_jobs(count), "group": label(group)}
    return ActionResult(True, _("Discarded %(jobs)s of “%(group)s”.") % words)


def named(jobs: JobRecordQuerySet, count: int) -> str:
    """The job's name if there is one job, and else their number."""
    found = jobs.order_by().only("name")[:1] if count == 1 else ()
    return next((f"“{job}”" for job in found), formatting.jobs(count))


def cancel_jobs(jobs: JobRecordQuerySet) -> ActionResult:
    unfinished = jobs.exclude(state=JobState.FAILED)
    only_one = named(unfinished, 1) if unfinished.order_by()[:2].count() == 1 else ""
    stopping = unfinished.filter(state=JobState.RUNNING, is_cancelled=True)
    earlier, cancelled = stopping.count(), jobs.cancel()
    asked = max(0, stopping.count() - earlier)
    sentences = [
        (cancelled - asked, _("Cancelled %s.")),
        (asked, _("Asked %s to stop. A running job goes on until it notices, and may succeed.")),
        (earlier, _("Asked to stop before, and still running: %s.")),
    ]
    message = " ".join(text % (only_one or formatting.jobs(n)) for n, text in sentences if n)
    message = message or _("Nothing was cancelled: no such job is waiting or running.")
    return ActionResult(cancelled > 0, message)


def failures_of(group: JobGroup, error_type: str | None) -> JobRecordQuerySet:
    failures = group.failures()
    if error_type is None:
        return failures
    return failures.filter(error_type=encoding.escaped(error_type))


def _no_failures(group: JobGroup) -> ActionResult:
    if group.finished_at:
        return ActionResult(
            False, _("“%s” has already ended and has no such failed jobs.") % label(group)
        )
    return ActionResult(False, _("“%s” has no such failed jobs.") % label(group))


def _unchanged(group: JobGroup, if_active: str) -> ActionResult:
    by_state: dict[str, str] = {
        JobGroup.State.ACTIVE: if_active,
        JobGroup.State.CANCELLING: _("“%s” is already being cancelled."),
        JobGroup.State.COMPLETED: _("“%s” has already ended: it completed."),
        JobGroup.State.CANCELLED: _("“%s” has already ended: it was cancelled."),
    }
    return ActionResult(False, by_state[group.state] % label(group))


def pause(
    scope: str, target: str, duration: timedelta | None, reason: str, by: str
) -> ActionResult:
    controls.pause(**_choice(scope, target), duration=duration, reason=reason, by=by)
    message = _("Paused %s") % masked_subject(scope, target)
    message += _(" for %s.") % formatting.duration(duration.total_seconds()) if duration else "."
    return ActionResult(True, " ".join([message, *targets.doubts_about(scope, target)]))


def resume(scope: str, target: str) -> ActionResult:
    what = masked_subject(scope, target)
    if controls.resume(**_choice(scope, target)):
        return ActionResult(True, _("Resumed %s.") % what)
    return ActionResult(False, capfirst(_("%s is not paused.") % what))


def set_limit(
    scope: str, target: str, concurrency: int | None, rate: str | None, reason: str, by: str
) -> ActionResult:
    choice = _choice(scope, target)
    controls.set_limit(**choice, concurrency=concurrency, rate=rate, reason=reason, by=by)
    words = {
        "subject": masked_subject(scope, target),
        "numbers": describe_numbers(concurrency, rate),
    }
    message = _("Limited %(subject)s to %(numbers)s.") % words
    return ActionResult(True, " ".join([message, *targets.doubts_about(scope, target)]))


def clear_limit(scope: str, target: str) -> ActionResult:
    what = masked_subject(scope, target)
    if controls.clear_limit(**_choice(scope, target)):
        return ActionResult(True, _("Cleared the override of %s.") % what)
    return ActionResult(False, capfirst(_("%s has no override.") % what))


def _choice(scope: str, target: str) -> dict[str, Any]:
    if scope == Scope.KEY and MASK in target:
        raise ValueError(_("That key is shown without its secret. Give it in full."))
    return {str(scope): target}
