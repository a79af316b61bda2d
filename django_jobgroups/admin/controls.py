"""The page of pauses, overridden limits and the busiest keys."""

from typing import Any

from django.contrib import messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.admin.options import get_content_type_for_model
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from django_jobgroups.admin.base import PageAdmin
from django_jobgroups.admin.control_forms import FORMS, ControlForm
from django_jobgroups.admin.display import badge
from django_jobgroups.models import JobRecord, Override
from django_jobgroups.monitoring import formatting, limits
from django_jobgroups.store import encoding
from django_jobgroups.store.reports.keys import KeyLoad
from django_jobgroups.store.types import Scope

ROWS_SHOWN = 200
CHANGES_SHOWN = 20


class ControlsAdmin(PageAdmin):
    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_view_permission(request) or bool(self._allowed(request))

    def show(self, request: HttpRequest, **context: Any) -> HttpResponse:
        key = encoding.escaped(request.GET.get("key", ""))
        allowed = self._allowed(request)
        forms = {
            name: FORMS[name](auto_id=f"{name}_%s", initial={"target": key}) for name in allowed
        }
        if request.method == "POST":
            action = request.POST.get("action", "")
            if action not in allowed:
                raise PermissionDenied
            form = forms[action] = FORMS[action](request.POST, auto_id=f"{action}_%s")
            if self._apply(request, form):
                return HttpResponseRedirect(request.get_full_path())
            for field, errors in form.errors.items():
                label = f"{form.fields[field].label}: " if field in form.fields else ""
                self.message_user(request, label + " ".join(map(str, errors)), messages.ERROR)

        pauses, overrides = limits.pauses(), Override.objects.order_by("-set_at")
        if key:
            pauses, overrides = pauses.filter(target=key), overrides.filter(target=key)
        snoozes = pauses.filter(scope=Scope.SNOOZE).order_by("target", "-until").distinct("target")
        paused = [*pauses.exclude(scope=Scope.SNOOZE)[:ROWS_SHOWN], *snoozes[:ROWS_SHOWN]]
        overridden = list(overrides[:ROWS_SHOWN])
        keys = limits.busiest_keys(key)
        changes = LogEntry.objects.filter(content_type=get_content_type_for_model(self.model))
        return self.render(
            request,
            "controls.html",
            title=_("Pauses and limits"),
            key=key,
            forms=forms,
            pauses=[(pause, capfirst(limits.describe_pause(pause))) for pause in paused],
            overrides=[_override_row(override) for override in overridden],
            is_cut_short=max(len(paused), len(overridden)) >= ROWS_SHOWN,
            keys=[_key_row(load) for load in keys.loads],
            keys_are_estimated=keys.are_estimated,
            changes=changes.select_related("user").order_by("-pk")[:CHANGES_SHOWN],
            may_view_jobs=self.may(request, "view", JobRecord),
            **context,
        )

    def _allowed(self, request: HttpRequest) -> list[str]:
        return [name for name, form in FORMS.items() if request.user.has_perm(form.permission)]

    def _apply(self, request: HttpRequest, form: ControlForm) -> bool:
        if not form.is_valid():
            return False
        try:
            result = form.apply(by=request.user.get_username())
        except ValueError as error:
            form.add_error(None, str(error))
            return False
        if result.changed:
            scope, target, reason = form.values("reason")
            entry = f"{result.message} {_('Reason: %s') % reason}" if reason else result.message
            self.write_history(request, [(None, limits.subject(scope, target), entry)], CHANGE)
        level = messages.SUCCESS if result.changed else messages.WARNING
        self.message_user(request, result.message, level)
        return True


def _override_row(override: Override) -> tuple[Override, str, str]:
    subject = capfirst(limits.subject(override.scope, override.target))
    return override, subject, limits.describe_numbers(override.concurrency, override.rate)


def _key_row(load: KeyLoad) -> dict[str, Any]:
    holder = JobRecord(pk=load.holder_id, name=load.holder_name, state=load.holder_state)
    return {
        "key": load.key,
        "limit": limits.describe_numbers(load.concurrency, load.rate, bool(load.holder_id)),
        "holder_state": badge(holder.state, holder.get_state_display()),
        "running": formatting.number(load.running),
        "waiting": formatting.number(load.waiting),
        "oldest_wait": formatting.duration(load.oldest_wait) if load.oldest_wait else "",
        "holder": holder if load.holder_id else None,
    }
