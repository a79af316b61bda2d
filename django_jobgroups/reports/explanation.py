"""One sentence on why a group is not finished, or on how it ended."""

from collections.abc import Iterator

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_jobgroups.models import JobGroup, JobRecord, Progress
from django_jobgroups.reports import inspection, relatives
from django_jobgroups.reports.limits import obstacles_of
from django_jobgroups.reports.status import Snapshot, Status, snapshots
from django_jobgroups.utils import formatting


def explain(snapshot: Snapshot) -> str:
    group = snapshot.group
    if snapshot.status == Status.COMPLETED:
        has_failed = JobRecord.objects.filter(ended_group=group, state=JobRecord.State.FAILED)
        note = [_("Its completion job has failed.")] * has_failed.exists()
        return " ".join([_completion(snapshot.progress), *note])
    if snapshot.status == Status.CANCELLED:
        return _("Cancelled: %s") % group.cancel_reason if group.cancel_reason else _("Cancelled.")
    reasons = [*_closed(relatives.ancestors_of(group)), *_reasons(snapshot)]
    return _("Not finished: %s.") % _joined(reasons, group)


def innermost_awaited(snapshot: Snapshot) -> Snapshot:
    """The descendant that explains the group's wait best, or else the group itself."""
    while snapshot.status not in (Status.BLOCKED, Status.WAITING):
        child = relatives.most_awaited_descendant(snapshot)
        if not (found := child and snapshots(JobGroup.objects.filter(pk=child.pk))):
            break
        [snapshot] = found
    return snapshot


def keeping_back(job: JobRecord) -> Iterator[str]:
    """What of the job's group, or of those above it, does not let it start."""
    for group in JobGroup.objects.filter(pk=job.group_id or 0):
        above = [*relatives.ancestors_of(group), group]
        yield from _closed(
            [
                each
                for each in above
                if each.state == JobGroup.State.ACTIVE or not job.outlasts_cancel
            ]
        )


def _completion(progress: Progress) -> str:
    text = _("Completed.")
    if progress.failed:
        text = _("Completed with %s.") % formatting.failed_jobs(progress.failed)
    if not progress.cancelled:
        return text
    return _("%(text)s Expired, cancelled or moved for a retry: %(lost)s of %(all)s.") % {
        "text": text,
        "all": formatting.jobs(progress.total),
        "lost": formatting.number(progress.cancelled),
    }


def _closed(ancestors: list[JobGroup]) -> Iterator[str]:
    for ancestor in ancestors:
        if ancestor.state != JobGroup.State.ACTIVE:
            yield _("it is inside %s, which is being cancelled") % formatting.label(ancestor)
            return
        if ancestor.blocked:
            yield _("it is inside %s, which is blocked") % formatting.label(ancestor)
        elif ancestor.waiting:
            template = _("it is inside %s, which waits for an earlier stage")
            yield template % formatting.label(ancestor)


def _reasons(snapshot: Snapshot) -> list[str]:
    reasons = [*_obstacles(snapshot)]
    if (inner := innermost_awaited(snapshot)) is not snapshot:
        count = relatives.live_children(snapshot.group).count()
        template = ngettext(
            "%(count)s group inside it has not ended (%(group)s: %(reasons)s)",
            "%(count)s groups inside it have not ended (%(group)s, for one: %(reasons)s)",
            count,
        )
        its_reasons = _joined(_reasons(inner), inner.group)
        words = {"group": formatting.label(inner.group), "reasons": its_reasons}
        reasons.append(template % {**words, "count": formatting.number(count)})
    return reasons


def _joined(reasons: list[str], group: JobGroup) -> str:
    if reasons:
        return "; ".join(reasons)
    if group.blocked_above:
        return _("a worker has yet to release its jobs")
    return _("a worker has yet to record its end")


def _obstacles(snapshot: Snapshot) -> Iterator[str]:
    group, progress = snapshot.group, snapshot.progress
    if snapshot.doomed_by:
        yield _("it will be cancelled after %s") % formatting.label(snapshot.doomed_by)
    elif snapshot.status == Status.CANCELLING:
        reason = group.cancel_reason.removesuffix(".")
        yield _("it is being cancelled (%s)") % reason if reason else _("it is being cancelled")
    else:
        yield from _gates(snapshot)
    if not progress.pending:
        return
    activity = inspection.activity(group.pk)
    if not activity.has_members:  # What is pending is further inside.
        return
    if queues := inspection.unserved_queues(group.pk):
        yield ngettext(
            "no live worker serves the queue %s",
            "no live worker serves the queues %s",
            len(queues),
        ) % formatting.some_of(queues)
    elif work := _work_left(snapshot, activity):
        yield work
    for kind in inspection.retry_kinds(group.pk)[:1]:
        yield _("the commonest error that awaits a retry is %s") % kind.error_type
    if snapshot.status in (Status.ACTIVE, Status.HELD_BY_FAILURES):
        ids = inspection.limited_members(group.pk, 2 * formatting.NAMES_SHOWN)
        members = JobRecord.objects.filter(pk__in=ids).defer("arguments", "metadata", "errors")
        found = (text for member in members.order_by("pk") for text in obstacles_of(member))
        yield from list(dict.fromkeys(found))[: formatting.NAMES_SHOWN]


def _gates(snapshot: Snapshot) -> Iterator[str]:
    group = snapshot.group
    if group.blocked:
        yield _("it is blocked")
    if group.waiting:
        awaited = group.earlier_stages().exclude(state=JobGroup.State.COMPLETED).order_by("pk")
        if first := snapshots(awaited[: formatting.NAMES_SHOWN]):
            names = [*map(_with_any_hold, first)]
            yield _("it waits for %s") % formatting.some_of(names, awaited.count())
    if snapshot.has_holding_failures:
        has_children = group.children().order_by().exists()
        failed = inspection.holding_failures(group.pk) if has_children else snapshot.progress.failed
        template = ngettext("%s failed job holds it", "%s failed jobs hold it", failed)
        yield template % formatting.number(failed)
    if not group.queueing_complete:
        yield _("queueing is not complete")


def _with_any_hold(stage: Snapshot) -> str:
    label = formatting.label(stage.group)
    return f"{label} ({stage.status.label})" if stage.status == Status.HELD_BY_FAILURES else label


def _work_left(snapshot: Snapshot, activity: inspection.Activity) -> str | None:
    """What is to be said of pending members for which there are workers."""
    group, pending = snapshot.group, snapshot.progress.pending
    running, has_due_members, _has_members, next_run = activity
    if snapshot.status not in (Status.ACTIVE, Status.HELD_BY_FAILURES):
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
