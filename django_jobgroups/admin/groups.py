"""The list of groups and a group's page."""

from collections.abc import Iterable
from typing import Any

from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.core.paginator import Paginator
from django.db.models import ProtectedError, QuerySet
from django.http import Http404, HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from django_jobgroups.admin.base import SteadyList
from django_jobgroups.admin.display import GroupDisplay, live, relative, running_jobs, state_badge
from django_jobgroups.admin.filters import WITH_FAILURES, LevelFilter, StatusFilter
from django_jobgroups.admin.group_actions import GroupActions
from django_jobgroups.groups.searching import search_groups
from django_jobgroups.models import JobGroup, JobRecord, Progress
from django_jobgroups.reports import relatives
from django_jobgroups.reports.explanation import explain
from django_jobgroups.reports.job_states import JobStates
from django_jobgroups.reports.members import Failures, failures_by_kind, retries_by_kind
from django_jobgroups.reports.relatives import pipeline_of
from django_jobgroups.reports.status import Snapshot, having_failures, snapshots
from django_jobgroups.utils import formatting

RUNNING_SHOWN = 20

CHILDREN_A_PAGE = 20


class GroupList(SteadyList):
    def get_results(self, request: HttpRequest) -> None:
        """Find the page's groups first, so that no progress is summed for the pages before it."""
        super().get_results(request)
        ids = list(self.result_list.values_list("pk", flat=True))
        found = snapshots(JobGroup.objects.filter(pk__in=ids))
        found.sort(key=lambda snapshot: ids.index(snapshot.group.pk))
        for snapshot in found:
            vars(snapshot.group)["display"] = GroupDisplay(snapshot)
        self.result_list = [snapshot.group for snapshot in found]
        # By id, since a group may leave the filter or the page while it is watched.
        self.refresh_query = f"?all=&id__in={','.join(map(str, ids))}" if ids else ""


class JobGroupAdmin(GroupActions):
    list_display = ("title", "status", "bar", "rate", "time_left", "created")
    list_filter = (StatusFilter, LevelFilter)
    search_fields = ("name", "key")
    search_help_text = _("Name, key or id")
    ordering = ("-pk",)
    detail_template = "jobgroup/detail.html"

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return GroupList

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest) -> bool:
        # ?metadata__contains= would give a masked secret away, a character at a time.
        return not lookup.startswith("metadata") and super().lookup_allowed(lookup, value, request)

    def get_search_results(
        self, request: HttpRequest, queryset: Any, search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        return search_groups(queryset, search_term), False

    def title_of(self, obj: JobGroup) -> str:
        return formatting.label(obj)

    def missing_message(self) -> str:
        return str(_("A chosen group no longer exists: it has ended and was pruned or deleted."))

    @admin.display(description=_("name"), ordering="name")
    def title(self, group: Any) -> str:
        tenant = group.display.snapshot.tenant
        about = " · ".join(filter(None, [tenant and _("tenant %s") % tenant, group.key]))
        return format_html('{}<div class="jg-preview">{}</div>', formatting.label(group), about)

    @admin.display(description=_("state"))
    def status(self, group: Any) -> str:
        return live(f"status-{group.pk}", group.display.badge)

    @admin.display(description=_("progress"))
    def bar(self, group: Any) -> str:
        return live(f"bar-{group.pk}", group.display.bar)

    @admin.display(description=_("rate"))
    def rate(self, group: Any) -> str:
        return live(f"rate-{group.pk}", group.display.rate)

    @admin.display(description=_("time left"))
    def time_left(self, group: Any) -> str:
        return live(f"left-{group.pk}", group.display.time_left)

    @admin.display(description=_("created"), ordering="created_at")
    def created(self, group: Any) -> str:
        return live(f"age-{group.pk}", relative(group.created_at, group.display.snapshot.read_at))

    def detail_context(self, request: HttpRequest, obj: JobGroup) -> dict[str, Any]:
        pipeline = pipeline_of(obj)
        snapshot = next((s.snapshot for s in pipeline.steps if s.snapshot.group == obj), None)
        if snapshot is None:
            raise Http404(self.missing_message())
        failures = failures_by_kind(obj) if snapshot.progress.failed else []
        unlisted = snapshot.progress.failed - sum(kind.jobs for kind in failures)
        return {
            "group": snapshot.group,
            "progress": snapshot.progress,
            "display": GroupDisplay(snapshot),
            "explanation": explain(snapshot),
            "buttons": self._buttons(request, snapshot),
            "pipeline": pipeline,
            "columns": [
                [(step, GroupDisplay(step.snapshot), _labelled(step.after)) for step in column]
                for column in pipeline.columns
            ],
            "failures": _with_groups(failures, obj),
            "unlisted_failures": formatting.failed_jobs(unlisted) if unlisted > 0 else "",
            "retries": _with_groups(retries_by_kind(obj), obj),
            "predecessors": _labelled(JobGroup.objects.filter(pk=obj.predecessor_id or 0)),
            "successors": _labelled(JobGroup.objects.filter(predecessor=obj).order_by("-pk")[:20]),
            "ancestors": _labelled(relatives.ancestors_of(obj)),
            **self.job_permissions(request),
            **children_of(request, obj, progress=snapshot.progress),
            **running_jobs(relatives.jobs_inside(obj, JobRecord.objects.all()), RUNNING_SHOWN),
            **_callbacks(obj),
        }

    def _buttons(self, request: HttpRequest, snapshot: Snapshot) -> list[tuple[str, Any]]:
        group, has_failures = snapshot.group, snapshot.progress.failed > 0
        is_active = group.state == JobGroup.State.ACTIVE
        is_cancelling = group.state == JobGroup.State.CANCELLING
        buttons = [
            ("unblock", _("Unblock"), is_active and group.blocked),
            ("retry_failed", _("Retry failed jobs"), has_failures),
            ("block", _("Block"), is_active and not group.blocked),
            ("discard_failed", _("Discard failed jobs"), has_failures),
            ("cancel", _("Cancel group"), is_active),
            ("interrupt", _("Interrupt running jobs"), is_cancelling and not group.interrupts),
            (
                "delete_selected",
                _("Delete group"),
                group.finished_at is not None and _may_go(group),
            ),
        ]
        return self.applicable(request, buttons)


def _labelled(groups: Iterable[JobGroup]) -> list[tuple[JobGroup, str]]:
    return [(group, formatting.label(group)) for group in groups]


def _may_go(group: JobGroup) -> bool:
    try:
        JobGroup.objects.filter(pk=group.pk).refuse_if_needed()
    except ProtectedError:
        return False
    return True


def _with_groups(kinds: list[Failures], top: JobGroup) -> list[dict[str, Any]]:
    """Template context: each kind with a few of its groups, unless all are in the top one."""
    groups = JobGroup.objects.in_bulk({pk for kind in kinds for pk in kind.group_ids})
    return [
        {
            "kind": kind,
            "count": formatting.number(kind.jobs),
            "groups": []
            if kind.group_ids == [top.pk]
            else _labelled(groups[pk] for pk in kind.group_ids if pk in groups),
            "more_groups": kind.groups - len(kind.group_ids),
        }
        for kind in kinds
    ]


def _callbacks(group: JobGroup) -> dict[str, Any]:
    """Template context: the group's stored callbacks or, once it has ended, the job of one."""
    enqueued = JobRecord.objects.filter(ended_group=group).only("name", "queue", "state")
    standings = JobStates().of(enqueued)
    return {
        "callbacks": list(group.callbacks.order_by("-event").values("event", "name", "queue")),
        "callback_jobs": [
            (job, state_badge(standings[job.pk])) for job in enqueued.filter(pk__in=standings)
        ],
    }


def children_of(request: HttpRequest, group: JobGroup, progress: Progress) -> dict[str, Any]:
    """Template context: a page of the group's children. The address chooses tab and page."""
    if not (by_state := relatives.children_by_state(group)):
        return {}
    tabs = {"": group.children(), WITH_FAILURES: group.children().filter(having_failures())}
    tabs |= {state: group.children().filter(state=state) for state in JobGroup.State.values}
    with_failures = tabs[WITH_FAILURES].count() if progress.failed else 0
    counts = {"": sum(by_state.values()), WITH_FAILURES: with_failures, **by_state}
    chosen = chosen if (chosen := request.GET.get("children", "")) in tabs else ""
    pages = Paginator(tabs[chosen].values_list("pk", flat=True), CHILDREN_A_PAGE)
    vars(pages)["count"] = counts.get(chosen, 0)
    page = pages.get_page(request.GET.get("page"))
    shown = snapshots(JobGroup.objects.filter(pk__in=list(page)).order_by("pk"))
    labels = {**dict(JobGroup.State.choices), JobGroup.State.ACTIVE.value: _("not ended")}
    labels |= {"": _("all"), WITH_FAILURES: _("with failed jobs")}
    return {
        "child_tabs": [
            (tab, labels[tab], formatting.number(counts.get(tab, 0)))
            for tab in tabs
            if counts.get(tab) or tab == chosen
        ],
        "child_tab": chosen,
        "child_page": page,
        "children": [(snapshot.group, GroupDisplay(snapshot)) for snapshot in shown],
    }
