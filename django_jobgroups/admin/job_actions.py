"""What can be done to jobs, from their list and from a job's page."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.models import CHANGE, DELETION
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_jobgroups.admin import consequences
from django_jobgroups.admin.base import is_on_all_matching
from django_jobgroups.admin.operating import OperatorAdmin
from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.reports import orders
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
    def retry(self, request: HttpRequest, queryset: Any) -> HttpResponse | None:
        failed = queryset.filter(state=JobRecord.State.FAILED)
        return self._ask_if_far_reaching(request, "retry", failed, _("Retry %s?"), self._retry)

    @admin.action(permissions=["run_now"], description=gettext_lazy("Run selected jobs now"))
    def run_now(self, request: HttpRequest, queryset: Any) -> HttpResponse | None:
        scheduled = queryset.filter(state=JobRecord.State.SCHEDULED)
        return self._ask_if_far_reaching(
            request, "run_now", scheduled, _("Run %s now?"), self._run_now
        )

    @admin.action(permissions=["cancel"], description=gettext_lazy("Cancel selected jobs"))
    def cancel(self, request: HttpRequest, queryset: Any) -> HttpResponse | None:
        def cancel(chosen: Any, as_shown: Q) -> None:
            jobs = chosen.filter(~Q(state=JobRecord.State.RUNNING) | as_shown)
            self._note_unreached(request, jobs)
            wanted = jobs.exclude(state=JobRecord.State.FAILED).filter(is_cancelled=False)
            sample, label = self.history_sample(wanted), formatting.jobs(wanted.count())
            changed, message, _successor = orders.cancel_jobs(jobs)
            if changed:
                self.write_bulk_history(request, sample, label, _("Cancelled."), CHANGE)
            self.message_user(request, message, messages.SUCCESS if changed else messages.WARNING)

        return self.confirm(request, "cancel", queryset, consequences.of_cancelling_jobs, cancel)

    @admin.action(permissions=["delete"], description=gettext_lazy("Delete selected jobs"))
    def delete_selected(self, request: HttpRequest, queryset: Any) -> HttpResponse | None:
        delete = partial(self._delete, request)
        return self.confirm(
            request, "delete_selected", queryset, consequences.of_deleting_jobs, delete
        )

    def _ask_if_far_reaching(
        self,
        request: HttpRequest,
        action: str,
        jobs: Any,
        title: str,
        act: Callable[[HttpRequest, Any], None],
    ) -> HttpResponse | None:
        are_all_matching = is_on_all_matching(request)
        if not (are_all_matching or consequences.revivals_in(jobs)):
            self._note_unreached(request, jobs)
            act(request, jobs)
            return None
        describe = partial(consequences.of_running_jobs, title, are_all_matching=are_all_matching)
        return self.confirm(
            request, action, jobs, describe, lambda shown, same: act(request, shown.filter(same))
        )

    def _note_unreached(self, request: HttpRequest, jobs: Any) -> None:
        ticked = set(request.POST.getlist(ACTION_CHECKBOX_NAME))
        if not is_on_all_matching(request) and 0 < (left := len(ticked) - jobs.count()) < len(
            ticked
        ):
            note = _("Left out, as that does not apply to them now: %s.")
            self.message_user(request, note % formatting.jobs(left), messages.WARNING)

    def _retry(self, request: HttpRequest, failed: Any) -> None:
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

    def _run_now(self, request: HttpRequest, scheduled: Any) -> None:
        sample, count = self.history_sample(scheduled), scheduled.run_now()
        if not count:
            self.message_user(request, _("None of those jobs is scheduled."), messages.WARNING)
            return
        self.write_bulk_history(request, sample, formatting.jobs(count), _("Made due."), CHANGE)
        message = _("Made %s due now. Groups, pauses and limits still apply.")
        self.message_user(request, message % formatting.jobs(count), messages.SUCCESS)

    def _delete(self, request: HttpRequest, jobs: Any, as_shown: Q) -> None:
        idle = jobs.filter(as_shown).exclude(state=JobRecord.State.RUNNING)
        sample, count = self.history_sample(idle), idle.delete()[0]
        if not count:
            note = _("Nothing was deleted: those jobs have changed, are running or are gone.")
            self.message_user(request, note, messages.WARNING)
            return
        self.write_bulk_history(request, sample, formatting.jobs(count), _("Deleted."), DELETION)
        self.message_user(request, _("Deleted %s.") % formatting.jobs(count), messages.SUCCESS)
