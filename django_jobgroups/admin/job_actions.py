"""What can be done to jobs, from their list and from a job's page."""

from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, DELETION
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_jobgroups.admin import consequences
from django_jobgroups.admin.operating import OperatorAdmin
from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.utils import formatting


class JobActions(OperatorAdmin):
    actions = ("retry", "run_now", "cancel", "delete_selected")

    def has_retry_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "retry")

    def has_run_now_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "run_now")

    def has_cancel_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "cancel")

    @admin.action(permissions=["retry"], description=gettext_lazy("Retry selected jobs"))
    def retry(self, request: HttpRequest, queryset: Any) -> None:
        failed = queryset.filter(state=JobRecord.State.FAILED)
        sample, count = self.history_sample(failed), failed.count()
        if not count:
            self.message_user(request, _("None of those jobs has failed."), messages.WARNING)
            return
        ended = JobGroup.objects.exclude(state=JobGroup.State.ACTIVE)
        if ended.filter(pk__in=failed.values("group")).exists():
            note = _("The jobs of a group that has ended run in a new group of the same name.")
            self.message_user(request, note, messages.WARNING)
        failed.retry()
        self.write_bulk_history(request, sample, formatting.jobs(count), _("Retried."), CHANGE)
        self.message_user(request, _("Retried %s.") % formatting.jobs(count), messages.SUCCESS)

    @admin.action(permissions=["run_now"], description=gettext_lazy("Run selected jobs now"))
    def run_now(self, request: HttpRequest, queryset: Any) -> None:
        scheduled = queryset.filter(state=JobRecord.State.SCHEDULED)
        sample, count = self.history_sample(scheduled), scheduled.run_now()
        if not count:
            self.message_user(request, _("None of those jobs is scheduled."), messages.WARNING)
            return
        self.write_bulk_history(request, sample, formatting.jobs(count), _("Made due."), CHANGE)
        self.message_user(request, _("Made %s due now.") % formatting.jobs(count), messages.SUCCESS)

    @admin.action(permissions=["cancel"], description=gettext_lazy("Cancel selected jobs"))
    def cancel(self, request: HttpRequest, queryset: Any) -> HttpResponse | None:
        def cancel(jobs: Any, _as_shown: Q) -> None:
            sample = self.history_sample(jobs.exclude(state=JobRecord.State.FAILED))
            if not (count := jobs.cancel()):
                note = _("Nothing was cancelled: those jobs have ended.")
                self.message_user(request, note, messages.WARNING)
                return
            self.write_bulk_history(
                request, sample, formatting.jobs(count), _("Cancelled."), CHANGE
            )
            self.message_user(
                request, _("Cancelled %s.") % formatting.jobs(count), messages.SUCCESS
            )

        return self.confirm(request, "cancel", queryset, consequences.of_cancelling_jobs, cancel)

    @admin.action(permissions=["delete"], description=gettext_lazy("Delete selected jobs"))
    def delete_selected(self, request: HttpRequest, queryset: Any) -> HttpResponse | None:
        delete = partial(self._delete, request)
        return self.confirm(
            request, "delete_selected", queryset, consequences.of_deleting_jobs, delete
        )

    def _delete(self, request: HttpRequest, jobs: Any, as_shown: Q) -> None:
        idle = jobs.filter(as_shown).exclude(state=JobRecord.State.RUNNING)
        sample, count = self.history_sample(idle), idle.delete()[0]
        if not count:
            note = _("Nothing was deleted: those jobs have changed, are running or are gone.")
            self.message_user(request, note, messages.WARNING)
            return
        self.write_bulk_history(request, sample, formatting.jobs(count), _("Deleted."), DELETION)
        self.message_user(request, _("Deleted %s.") % formatting.jobs(count), messages.SUCCESS)
