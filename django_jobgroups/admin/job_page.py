"""A job's page, while it is in the queue and after it has gone."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.contrib.admin.models import LogEntry
from django.contrib.admin.options import get_content_type_for_model
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from django_jobgroups.admin.display import badge, job_bar, state_badge
from django_jobgroups.admin.history import timeline_of
from django_jobgroups.admin.job_actions import JobActions
from django_jobgroups.carriers import carrying
from django_jobgroups.exceptions import InvalidArguments
from django_jobgroups.history.outcomes import AttemptOutcome
from django_jobgroups.job.masking import Masker
from django_jobgroups.job.tables import Ending
from django_jobgroups.limits.reports import queue_rates
from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.reports import limits, relatives
from django_jobgroups.reports.job_states import JobStates, Standing, reasons_for
from django_jobgroups.reports.members import progress_of
from django_jobgroups.utils import formatting
from django_jobgroups.utils.formatting import is_id

CHANGES_SHOWN = 10
# An entry in the admin's log is written just after its change.
LOGGED_WITHIN = timedelta(minutes=1)


class JobChanged(Exception):
    """The job has moved on while its page was being put together."""


class JobPage(JobActions):
    detail_template = "jobrecord/detail.html"

    def missing_message(self) -> str:
        return _("That job is gone: it has succeeded, or was discarded.")

    def change_view(
        self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any
    ) -> HttpResponse:
        """Show the job's past in its place if it is gone, or if the user may see only that."""
        while True:
            if is_id(object_id) and request.method != "POST":
                is_gone = self.get_object(request, object_id) is None
                if (is_gone or not self.has_view_permission(request)) and (
                    page := self._past(request, int(object_id), is_gone)
                ):
                    return page
            with suppress(JobChanged):
                return super().change_view(request, object_id, *args, **kwargs)

    def detail_context(self, request: HttpRequest, obj: JobRecord) -> dict[str, Any]:
        as_read = JobRecord.objects.filter(pk=obj.pk, state=obj.state)
        if not (standing := JobStates().of(as_read).get(obj.pk)):
            raise JobChanged
        masker = Masker(obj.name)
        arguments, metadata = masker.fields(obj.arguments), masker.fields(obj.metadata)
        earlier = [e for e in obj.errors or () if e["traceback"] != obj.last_error]
        groups = JobGroup.objects.in_bulk({obj.group_id, obj.ended_group_id} - {None})
        labels = {pk: formatting.label(group) for pk, group in groups.items()}
        is_running = obj.state == JobRecord.State.RUNNING
        buttons = [
            ("retry", _("Retry"), standing == Standing.FAILED),
            ("run_now", _("Run now"), standing == Standing.SCHEDULED),
            ("cancel", _("Cancel"), is_running and not obj.is_cancelled),
            ("delete_selected", _("Delete"), not is_running),
        ]
        return {
            **self._timeline(request, obj.pk),
            "job": obj,
            "breaks_title": True,
            "badge": state_badge(standing),
            "bar": job_bar(report) if (report := progress_of([obj.pk]).get(obj.pk)) else "",
            "reasons": "; ".join(reasons_for(obj, standing)),
            "tenant": _tenant_of(obj),
            "queue_rate": queue_rates().get(obj.queue),
            "limits": [
                (shown := masker.secrets.mask_key(key), shown == key, numbers)
                for key, numbers in limits.describe_limits(obj)
            ],
            "unique_key": masker.secrets.mask_key(obj.unique_key or ""),
            "may_view_groups": self.may(request, "view", JobGroup),
            "group": labels.get(obj.group_id),
            "ended_group": labels.get(obj.ended_group_id),
            "arguments": list(arguments.items()),
            "metadata": list(metadata.items()),
            "traceback": masker.error(obj.last_error),
            "earlier_errors": [(e["type"], masker.error(e["traceback"])) for e in earlier[::-1]],
            "buttons": self.applicable(request, buttons),
            "changes": _latest(_entries_for(JobRecord, obj.pk)),
        }

    def _timeline(self, request: HttpRequest, job_id: int) -> dict[str, Any]:
        return timeline_of(job_id) if self.job_permissions(request)["may_view_history"] else {}

    def _past(self, request: HttpRequest, job_id: int, is_gone: bool) -> HttpResponse | None:
        context, may_view = self._timeline(request, job_id), self.has_view_permission(request)
        timeline = context.get("timeline", [])
        changes = _latest(_entries_for(JobRecord, job_id)) if may_view else []
        if not (timeline or changes):
            return None
        last = timeline[-1] if timeline else None
        title = f"{last.attempt.name} #{job_id}" if last else changes[0].object_repr
        ending = Ending.objects.filter(pk=job_id).first()
        groups = JobGroup.objects.filter(pk=(last and last.attempt.group_id) or 0)
        group = groups.first() if self.may(request, "view", JobGroup) else None
        return self.render(
            request,
            "jobrecord/past.html",
            title=title,
            original=title,
            breaks_title=True,
            has_view_permission=may_view,
            last=last,
            ending=ending and badge(ending.state, AttemptOutcome(ending.state).label),
            arguments=list((last.shown.arguments or {}).items()) if last else [],
            is_gone=is_gone,
            group=group and formatting.label(group),
            changes=changes,
            wider_changes=_wider_changes(timeline, ending, group) if may_view and last else [],
            **context,
        )


def _tenant_of(job: JobRecord) -> str | None:
    try:
        return carrying.tenant_in_stored(job.metadata)
    except InvalidArguments:  # The page is where people find out why a job cannot be loaded.
        return None


def _entries_for(model: Any, *ids: int) -> Q:
    return Q(content_type=get_content_type_for_model(model), object_id__in=list(map(str, ids)))


def _latest(condition: Q) -> list[LogEntry]:
    entries = LogEntry.objects.filter(condition).select_related("user")
    return list(entries.order_by("-pk")[:CHANGES_SHOWN])


def _wider_changes(
    timeline: list[Any], ending: Ending | None, group: JobGroup | None
) -> list[LogEntry]:
    """What was done to its groups, or to many jobs at once, between its failure and its end."""
    failures = [each.attempt for each in timeline if each.attempt.outcome == AttemptOutcome.FAILED]
    if not failures:
        return []
    until = ending.ended_at if ending else timeline[-1].attempt.finished_at
    wider = Q(content_type=get_content_type_for_model(JobRecord), object_id=None)
    if group:
        tried_in = JobGroup.objects.filter(pk__in={each.group_id for each in failures})
        above = [a.pk for own in {group, *tried_in} for a in (own, *relatives.ancestors_of(own))]
        wider |= _entries_for(JobGroup, *above)
    return _latest(wider & Q(action_time__range=(failures[0].finished_at, until + LOGGED_WITHIN)))
