"""What can be done to groups, from their list and from a group's page."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.models import CHANGE, DELETION
from django.db import IntegrityError
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_jobgroups.admin import consequences
from django_jobgroups.admin.base import is_on_all_matching, object_id_in
from django_jobgroups.admin.confirmation import Describe
from django_jobgroups.admin.deleting_groups import of_deleting_groups
from django_jobgroups.admin.operating import OperatorAdmin
from django_jobgroups.db import database
from django_jobgroups.groups.queryset import JobGroupQuerySet
from django_jobgroups.models import JobGroup
from django_jobgroups.reports import orders
from django_jobgroups.reports.orders import ActionResult
from django_jobgroups.utils import formatting

MESSAGES_SHOWN = 5
MAX_REASON_LENGTH = 500

Order = Callable[[JobGroup], ActionResult]


class GroupActions(OperatorAdmin):
    actions = (
        "block",
        "unblock",
        "cancel",
        "interrupt",
        "retry_failed",
        "discard_failed",
        "delete_selected",
    )

    def has_block_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "block")

    def has_unblock_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "unblock")

    def has_cancel_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "cancel")

    def has_retry_failed_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "retry_failed")

    def has_discard_failed_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "discard_failed")

    @admin.action(permissions=["block"], description=gettext_lazy("Block selected groups"))
    def block(self, request: HttpRequest, queryset: Any) -> HttpResponse | None:
        return self._give(request, "block", queryset, orders.block)

    @admin.action(permissions=["unblock"], description=gettext_lazy("Unblock selected groups"))
    def unblock(self, request: HttpRequest, queryset: Any) -> HttpResponse | None:
        return self._give(request, "unblock", queryset, orders.unblock)

    @admin.action(permissions=["cancel"], description=gettext_lazy("Cancel selected groups"))
    def cancel(self, request: HttpRequest, queryset: Any) -> HttpResponse | None:
        groups = self._chosen(request, queryset)
        reason = request.POST.get("reason", "").strip()[:MAX_REASON_LENGTH]
        reason = reason or _("By %s, in the admin.") % request.user.get_username()
        order = partial(orders.cancel, reason=reason)
        if not groups.filter(state=JobGroup.State.ACTIVE).exists():
            # Only to say that they are over.
            self._apply(request, groups.exclude(state=JobGroup.State.ACTIVE), order)
            return None

        def cancel(shown: JobGroupQuerySet, _jobs: Q) -> None:
            self._apply(
                request,
                shown,
                partial(order, interrupt="interrupt" in request.POST),
                _("Reason: %s") % reason,
            )

        return self.confirm(request, "cancel", groups, consequences.of_cancelling, cancel)

    @admin.action(
        permissions=["cancel"], description=gettext_lazy("Interrupt selected cancelling groups")
    )
    def interrupt(self, request: HttpRequest, queryset: Any) -> HttpResponse | None:
        groups = self._chosen(request, queryset)
        return self._ask(
            request, "interrupt", groups, consequences.of_interrupting, orders.interrupt
        )

    @admin.action(
        permissions=["retry_failed"],
        description=gettext_lazy("Retry failed jobs of selected groups"),
    )
    def retry_failed(self, request: HttpRequest, queryset: Any) -> HttpResponse | None:
        groups, error_type = self._chosen(request, queryset), _error_type(request)
        order = partial(orders.retry_failed, error_type=error_type)
        if consequences.would_revive(groups, error_type):
            describe = partial(consequences.of_reviving, error_type=error_type)
            return self._ask(request, "retry_failed", groups, describe, order)
        apply = partial(self._apply, request, order=order)
        return self.confirm_if_all(request, "retry_failed", groups, apply)

    @admin.action(
        permissions=["discard_failed"],
        description=gettext_lazy("Discard failed jobs of selected groups"),
    )
    def discard_failed(self, request: HttpRequest, queryset: Any) -> HttpResponse | None:
        groups, error_type = self._chosen(request, queryset), _error_type(request)

        def discard(shown: JobGroupQuerySet, jobs: Q) -> None:
            order = partial(orders.discard_failed, error_type=error_type, only=jobs)
            self._apply(request, shown, order)

        describe = partial(consequences.of_discarding, error_type=error_type)
        return self.confirm(request, "discard_failed", groups, describe, discard)

    @admin.action(permissions=["delete"], description=gettext_lazy("Delete selected groups"))
    def delete_selected(self, request: HttpRequest, queryset: Any) -> HttpResponse | None:
        groups = self._chosen(request, queryset)
        describe = partial(of_deleting_groups, request=request, site=self.admin_site)
        delete = partial(self._delete, request)
        return self.confirm(request, "delete_selected", groups, describe, delete)

    def _delete(self, request: HttpRequest, groups: JobGroupQuerySet, _jobs: Q) -> None:
        sample = self.history_sample(groups)
        try:
            with database.atomic():
                count = groups.delete()[1].get(JobGroup._meta.label, 0)
                # A key that the ORM does not follow would otherwise refuse only at the commit.
                database.connection().check_constraints()
        except IntegrityError as error:
            cause = str(error.args[0]).partition("\n")[0]
            self.message_user(request, _("Nothing was deleted: %s") % cause, messages.ERROR)
        else:
            self.write_bulk_history(
                request, sample, formatting.groups(count), _("Deleted."), DELETION
            )
            self.message_user(
                request, _("Deleted %s.") % formatting.groups(count), messages.SUCCESS
            )

    def _chosen(self, request: HttpRequest, queryset: Any) -> JobGroupQuerySet:
        """The groups to act on. A ticked one counts even if it has left the list's filter since."""
        ticked = request.POST.getlist(ACTION_CHECKBOX_NAME)
        if not object_id_in(request) and not is_on_all_matching(request):
            queryset = self.get_queryset(request).filter(pk__in=ticked)
            if queryset.count() < len(set(ticked)):
                self.message_user(request, self.missing_message(), messages.WARNING)
        chosen: JobGroupQuerySet = queryset
        return chosen

    def _give(
        self, request: HttpRequest, action: str, queryset: Any, order: Order
    ) -> HttpResponse | None:
        apply = partial(self._apply, request, order=order)
        return self.confirm_if_all(request, action, self._chosen(request, queryset), apply)

    def _ask(
        self, request: HttpRequest, action: str, groups: Any, describe: Describe, order: Order
    ) -> HttpResponse | None:
        return self.confirm(
            request,
            action,
            groups,
            describe,
            lambda shown, _jobs: self._apply(request, shown, order),
        )

    def _apply(
        self,
        request: HttpRequest,
        groups: JobGroupQuerySet,
        order: Order,
        note: str = "",
    ) -> None:
        done: list[ActionResult] = []
        idle: list[ActionResult] = []
        # Later stages first, or cancelling an earlier one would get to them before the order does.
        for group in groups.order_by("-pk"):
            outcome = order(group)
            if outcome.changed:
                entry = (group.pk, formatting.label(group), f"{outcome.message} {note}".strip())
                self.write_history(request, [entry], CHANGE)
            (done if outcome.changed else idle).append(outcome)
        self._report(request, done, messages.SUCCESS, _("The same was done to %s more."))
        self._report(request, idle, messages.WARNING, _("There was nothing to do for %s more."))

    def _report(
        self, request: HttpRequest, outcomes: list[ActionResult], level: int, rest: str
    ) -> None:
        for _changed, message, successor in outcomes[:MESSAGES_SHOWN]:
            if successor:
                link = self.url("change", successor.pk)
                message = format_html('{} <a href="{}">{}</a>', message, link, _("Open it"))
            self.message_user(request, message, level)
        if more := len(outcomes[MESSAGES_SHOWN:]):
            self.message_user(request, rest % formatting.number(more), level)


def _error_type(request: HttpRequest) -> str | None:
    return request.POST.get("error_type")
