"""One sentence on why a group is not finished, or on how it ended."""

from collections.abc import Iterator

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.monitoring import formatting
from django_jobgroups.monitoring.limits import obstacles_of
from django_jobgroups.monitoring.status import Snapshot, Status
from django_jobgroups.store.reports import inspection


def explain(snapshot: Snapshot) -> str:
    group, failed = snapshot.group, snapshot.progress.failed
    if snapshot.status == Status.COMPLETED:
        return (
            _("Completed with %s.") % formatting.failed_jobs(failed) if failed else _("Completed.")
        )
    if snapshot.status == Status.CANCELLED:
        return _("Cancelled: %s") % group.cancel_reason if group.cancel_reason else _("Cancelled.")
    reasons = [*_obstacles(snapshot)] or [_("a worker has yet to record its end")]
    return _("Not finished: %s.") % "; ".join(reasons)


def _obstacles(snapshot: Snapshot) -> Iterator[str]:
    group, progress = snapshot.group, snapshot.progress
    if snapshot.status == Status.CANCELLING:
        yield _("it is being cancelled")
    else:
        yield from _gates(snapshot)
    if not progress.pending:
        return
    if queues := inspection.unserved_queues(group.pk):
        yield ngettext(
            "no live worker serves the queue %s",
            "no live worker serves the queues %s",
            len(queues),
        ) % formatting.some_of(queues)
    elif work := _work_left(snapshot):
        yield work
    if snapshot.status == Status.ACTIVE:
        ids = inspection.limited_members(group.pk, 2 * formatting.NAMES_SHOWN)
        members = JobRecord.objects.filter(pk__in=ids).defer("arguments", "metadata", "errors")
        found = (text for member in members.order_by("pk") for text in obstacles_of(member))
        yield from list(dict.fromkeys(found))[: formatting.NAMES_SHOWN]


def _gates(snapshot: Snapshot) -> Iterator[str]:
    group, failed = snapshot.group, snapshot.progress.failed
    if group.blocked:
        yield _("it is blocked")
    if group.waiting:
        awaited = group.earlier_stages().exclude(state=JobGroup.State.COMPLETED).order_by("pk")
        if first := list(awaited[: formatting.NAMES_SHOWN]):
            yield _("it waits for %s") % formatting.some_of(first, awaited.count())
    if snapshot.has_holding_failures:
        template = ngettext("%s failed job holds it", "%s failed jobs hold it", failed)
        yield template % formatting.number(failed)
    if not group.queueing_complete:
        yield _("queueing is not complete")


def _work_left(snapshot: Snapshot) -> str | None:
    """What is to be said of pending members for which there are workers."""
    group, pending = snapshot.group, snapshot.progress.pending
    running, has_due_members, next_run = inspection.activity(group.pk)
    if snapshot.status != Status.ACTIVE:
        template = ngettext("%s job is still running", "%s jobs are still running", running)
        return template % formatting.number(running) if running else None

    if not running and not has_due_members:
        template = ngettext("%s job is scheduled", "%s jobs are scheduled", pending)
        scheduled = template % formatting.number(pending)
        if next_run is None:
            return scheduled
        wait = formatting.duration(max(0, (next_run - snapshot.read_at).total_seconds()))
        return _("%(scheduled)s, the next to run in %(wait)s") % {
            "scheduled": scheduled,
            "wait": wait,
        }

    left = ngettext("%s job is left", "%s jobs are left", pending) % formatting.number(pending)
    figures = {"left": left, "running": running}
    if running == group.max_concurrency:
        return _("%(left)s, %(running)d running, which is its limit") % figures
    return _("%(left)s, %(running)d running") % figures
