"""The page of pauses, overridden limits and the busiest keys."""

from typing import Any

from django.contrib import messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.admin.options import get_content_type_for_model
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import F
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from django_jobgroups.admin.base import PageAdmin, has_permission, shown_at
from django_jobgroups.admin.consequences import Question
from django_jobgroups.admin.control_forms import FORMS, ControlForm
from django_jobgroups.admin.display import state_badge
from django_jobgroups.db import database, encoding
from django_jobgroups.limits.limit import Scope
from django_jobgroups.limits.masking import masked_keys
from django_jobgroups.limits.reports import KeyLoad
from django_jobgroups.models import JobRecord, Override
from django_jobgroups.reports import limits, targets
from django_jobgroups.reports.job_states import JobStates
from django_jobgroups.utils import formatting

ROWS_SHOWN = 20
MOST_ROWS = 20_000
CHANGES_SHOWN = 20


class ControlsAdmin(PageAdmin):
    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_view_permission(request) or bool(self._allowed(request))

    def show(self, request: HttpRequest, **context: Any) -> HttpResponse:
        key = encoding.escaped(request.GET.get("key", "").strip())
        initial = _initial(key, request.GET.get("scope", ""))
        forms = {
            name: FORMS[name](auto_id=f"{name}_%s", initial=initial.get(name))
            for name in self._allowed(request)
        }
        if request.method == "POST":
            if (action := request.POST.get("action", "")) not in forms:
                raise PermissionDenied
            form = forms[action] = FORMS[action](request.POST, auto_id=f"{action}_%s")
            if response := self._submit(request, form):
                return response
        asked = request.GET.get("rows", "")
        count = max(ROWS_SHOWN, min(int(asked) if formatting.is_id(asked) else 0, MOST_ROWS))
        keys = limits.busiest_keys(key, count)
        rows = _key_rows(keys.loads)
        known = targets.queues_and_classes() | {Scope.KEY: {row["name"] for row in rows}}
        changes = LogEntry.objects.filter(content_type=get_content_type_for_model(self.model))
        return self.render(
            request,
            "controls.html",
            title=_("Pauses and limits"),
            key=key,
            forms=forms,
            shown_at=shown_at(),
            known_names=[
                (name, limits.subject(scope, name))
                for scope, names in known.items()
                for name in sorted(names)
            ],
            **_pauses(key, count),
            **_overrides(key, count),
            keys=keys,
            key_rows=rows,
            more_rows=str(5 * count),
            changes=changes.select_related("user").order_by("-pk")[:CHANGES_SHOWN],
            may_view_jobs=self.may(request, "view", JobRecord),
            **context,
        )

    def _allowed(self, request: HttpRequest) -> list[str]:
        return [name for name, form in FORMS.items() if has_permission(request, form.permission)]

    def _submit(self, request: HttpRequest, form: ControlForm) -> HttpResponse | None:
        """Return None if the page is to be shown again, with the form as it was filled in."""
        if form.is_valid():
            try:
                return self._ask_or_apply(request, form)
            except ValueError as error:
                form.add_error(None, str(error))
        for field, errors in form.errors.items():
            label = form.fields[field].label if field in form.fields else ""
            text = " ".join(map(str, errors))
            self.message_user(request, f"{label}: {text}" if label else text, messages.ERROR)
        return None

    def _ask_or_apply(self, request: HttpRequest, form: ControlForm) -> HttpResponse:
        subject, by = form.subject(), request.user.get_username()
        if request.POST.get("post") != "yes" and (doubts := list(form.doubts())):
            with transaction.atomic(alias := database.connection().alias):
                form.apply(by)  # Only to find any mistake before the question.
                transaction.set_rollback(True, alias)
            question = Question(title=form.question % subject, consequences=doubts)
            typed = [item for item in request.POST.items() if item[0] != "csrfmiddlewaretoken"]
            return self.render_question(
                request, title=question.title, question=question, carried=[*typed, ("post", "yes")]
            )
        changed, message, _successor = form.apply(by)
        if changed:
            reason = form.cleaned_data.get("reason")
            entry = f"{message} {_('Reason: %s') % reason}" if reason else message
            self.write_history(request, [(None, subject, entry)], CHANGE)
        self.message_user(request, message, messages.SUCCESS if changed else messages.WARNING)
        return HttpResponseRedirect(request.get_full_path())


def _initial(name: str, scope: str) -> dict[str, dict[str, Any]]:
    """What the forms start with: the name that was searched for, and its override."""
    if not name:
        return {}
    known = targets.queues_and_classes()
    scope = scope or next((kind for kind in known if name in known[kind]), Scope.KEY)
    chosen = {"scope": scope, "target": name}
    stored = Override.objects.filter(scope=encoding.escaped(scope), target=name)
    numbers = stored.values("concurrency", "rate", "reason", filled_from=F("pk")).first()
    return {"pause": chosen, "set_limit": {**chosen, **(numbers or {})}}


def _pauses(name: str, count: int) -> dict[str, Any]:
    everything = limits.pauses()
    pauses = everything.filter(target=name) if name else everything
    snoozes = pauses.filter(scope=Scope.SNOOZE).order_by("target", "-until").distinct("target")
    found = [*pauses.exclude(scope=Scope.SNOOZE)[: count + 1], *snoozes[: count + 1]]
    return {
        "pauses": limits.described(found[:count]),
        "has_more_pauses": len(found) > count,
        "has_other_pauses": name and everything.exclude(target=name).exists(),
    }


def _overrides(name: str, count: int) -> dict[str, Any]:
    everything = Override.objects.order_by("-set_at")
    found = list((everything.filter(target=name) if name else everything)[: count + 1])
    names = limits.shown_names(found)
    return {
        "overrides": [
            {
                "control": each,
                "subject": capfirst(limits.subject(each.scope, names[each.target])),
                "is_masked": names[each.target] != each.target,
                "numbers": limits.describe_numbers(each.concurrency, each.rate),
            }
            for each in found[:count]
        ],
        "has_more_overrides": len(found) > count,
        "has_other_overrides": name and everything.exclude(target=name).exists(),
    }


def _key_rows(loads: list[KeyLoad]) -> list[dict[str, Any]]:
    names = masked_keys({load.key: load.example_id for load in loads})
    holders = JobRecord.objects.filter(pk__in=[load.holder_id for load in loads if load.holder_id])
    standings = JobStates().of(holders)
    return [
        {
            "name": names[load.key],
            "is_masked": names[load.key] != load.key,
            "limit": limits.describe_numbers(load.concurrency, load.rate, bool(load.holder_id)),
            "running": formatting.number(load.running),
            "waiting": formatting.number(load.waiting),
            "oldest_wait": formatting.duration(load.oldest_wait) if load.oldest_wait else "",
            "holder": {"pk": load.holder_id, "name": load.holder_name},
            "holder_state": (found := standings.get(load.holder_id or 0)) and state_badge(found),
        }
        for load in loads
    ]
