"""Asking before a destructive or wide action, and holding the answer to what was shown."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.db.models import BooleanField, Q
from django.db.models.expressions import RawSQL
from django.http import HttpRequest
from django.utils.translation import gettext as _

from django_jobgroups.admin.consequences import Question
from django_jobgroups.admin.evidence import (
    Evidence,
    lock_jobs,
    try_lock_groups,
    unseen_transactions,
    written_since,
)
from django_jobgroups.db import database
from django_jobgroups.models import JobGroup

SELECTION_FIELDS = (ACTION_CHECKBOX_NAME, "select_across", "error_type", "shown_at")

Describe = Callable[[Any], Question]
# Gets the chosen objects, and a filter for the jobs that are still as they were shown.
Act = Callable[[Any, Q], None]


@dataclass(frozen=True)
class Confirmation:
    request: HttpRequest
    action: str
    chosen: Any
    describe: Describe
    act: Act

    def respond(self) -> dict[str, Any] | None:
        """Act on a valid answer. Otherwise return the context of a page that asks."""
        if self.request.POST.get("post") != "yes":
            return self._ask()
        shown = Evidence.load(self.request.POST.get("shown", ""), self._salt())
        if shown is None:
            return self._ask(_("Nothing was done: that answer does not belong to this question."))
        with database.own_transaction():
            obstacle = self._answer(shown)
        return self._ask(obstacle) if obstacle else None

    def _ask(self, notice: str = "") -> dict[str, Any]:
        # Both come before the counting, so that whatever they let through has been counted.
        newest_id = self.chosen.model.objects.order_by("pk").values_list("pk", flat=True).last()
        unseen = unseen_transactions()
        question = self.describe(self.chosen)
        evidence = Evidence(
            extent=question.extent,
            newest_id=newest_id or 0,
            unseen_transactions=unseen,
            offers_waiver=bool(question.waiver and (notice or question.is_changing)),
        )
        return {
            "title": question.title,
            "question": question,
            "notice": notice,
            "offers_waiver": evidence.offers_waiver,
            "reason": self.request.POST.get("reason", ""),
            "interrupt": "interrupt" in self.request.POST,
            "carried": [*self._order(), ("post", "yes"), ("shown", evidence.sign(self._salt()))],
        }

    def _answer(self, shown: Evidence) -> str | None:
        """Lock, look again and act. Return why not, if the question must be repeated."""
        is_waived = shown.offers_waiver and "waive" in self.request.POST
        ending = shown.extent.ending_groups
        if ending and not is_waived and not try_lock_groups(ending):
            return _("Nothing was done: these groups are being changed right now.")

        chosen = self.chosen.filter(pk__lte=shown.newest_id)
        if chosen.model is JobGroup:
            # By id from here on, so that no group can enter the filter after the check.
            ids = set(chosen.values_list("pk", flat=True))
            shown_ids = ids & shown.extent.chosen_ids
            chosen = JobGroup.objects.filter(pk__in=shown_ids if is_waived else ids)

        changed = Q(RawSQL(*written_since(shown.unseen_transactions), BooleanField()))
        now = self.describe(chosen)
        lock_jobs(now.affected_jobs.exclude(changed).as_id_query())
        if now.refusals or (not is_waived and _has_grown(shown, now, changed)):
            return _("Nothing was done: this has changed since you were asked. Check it again.")
        self.act(chosen, ~changed)
        return None

    def _order(self) -> list[tuple[str, str]]:
        posted = self.request.POST
        selection = [(name, value) for name in SELECTION_FIELDS for value in posted.getlist(name)]
        return [*selection, ("action", self.action)]

    def _salt(self) -> str:
        """The salt that ties the evidence to one action on one selection."""
        filters = sorted(self.request.GET.lists())
        return json.dumps([__name__, self.request.path, filters, self._order()])


def _has_grown(shown: Evidence, now: Question, changed: Q) -> bool:
    return not shown.extent.covers(now.extent) or now.affected_jobs.filter(changed).exists()
