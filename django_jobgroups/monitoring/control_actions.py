"""An operator's pauses and overrides, each with a sentence on what came of it."""

from datetime import timedelta
from typing import Any

from django.utils.text import capfirst
from django.utils.translation import gettext as _

from django_jobgroups import controls
from django_jobgroups.definition import registry
from django_jobgroups.monitoring import formatting
from django_jobgroups.monitoring.group_actions import ActionResult
from django_jobgroups.monitoring.limits import describe_numbers, subject
from django_jobgroups.monitoring.queues import stats
from django_jobgroups.store.reports.keys import running_and_oldest
from django_jobgroups.store.types import Scope


def pause(
    scope: str, target: str, duration: timedelta | None, reason: str, by: str
) -> ActionResult:
    controls.pause(**_choice(scope, target), duration=duration, reason=reason, by=by)
    message = _("Paused %s") % subject(scope, target)
    message += _(" for %s.") % formatting.duration(duration.total_seconds()) if duration else "."
    if scope == Scope.JOB and not registry.find(target):
        message += _(" No job class or task of that name is known here.")
    elif scope == Scope.KEY and not running_and_oldest(target)[1]:
        message += _(" No job has that key just now.")
    elif scope == Scope.QUEUE and target not in stats()["queues"]:
        message += _(" No job, class or worker names that queue.")
    return ActionResult(True, message)


def resume(scope: str, target: str) -> ActionResult:
    if controls.resume(**_choice(scope, target)):
        return ActionResult(True, _("Resumed %s.") % subject(scope, target))
    return ActionResult(False, capfirst(_("%s is not paused.") % subject(scope, target)))


def set_limit(
    scope: str, target: str, concurrency: int | None, rate: str | None, reason: str, by: str
) -> ActionResult:
    choice = _choice(scope, target)
    controls.set_limit(**choice, concurrency=concurrency, rate=rate, reason=reason, by=by)
    words = {"subject": subject(scope, target), "numbers": describe_numbers(concurrency, rate)}
    return ActionResult(True, _("Limited %(subject)s to %(numbers)s.") % words)


def clear_limit(scope: str, target: str) -> ActionResult:
    if controls.clear_limit(**_choice(scope, target)):
        return ActionResult(True, _("Cleared the override of %s.") % subject(scope, target))
    return ActionResult(False, capfirst(_("%s has no override.") % subject(scope, target)))


def _choice(scope: str, target: str) -> dict[str, Any]:
    return {str(scope): target}
