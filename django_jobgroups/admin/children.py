"""The table of a group's children, by state and in pages."""

from typing import Any

from django.core.paginator import Paginator
from django.http import HttpRequest
from django.utils.translation import gettext as _

from django_jobgroups.admin.display import GroupDisplay
from django_jobgroups.models import JobGroup
from django_jobgroups.monitoring import formatting, tree
from django_jobgroups.monitoring.status import snapshots

CHILDREN_A_PAGE = 20


def children_of(request: HttpRequest, group: JobGroup) -> dict[str, Any]:
    """Template context. The address chooses the state and the page."""
    if not (counts := tree.children_by_state(group)):
        return {}
    chosen = request.GET.get("children", "")
    chosen = chosen if chosen in JobGroup.State.values else ""
    children = group.children().filter(state=chosen) if chosen else group.children()
    pages = Paginator(children.values_list("pk", flat=True), CHILDREN_A_PAGE)
    vars(pages)["count"] = counts.get(chosen, 0) if chosen else sum(counts.values())
    page = pages.get_page(request.GET.get("page"))
    shown = snapshots(JobGroup.objects.filter(pk__in=list(page)).order_by("pk"))
    labels = {"": _("all"), **dict(JobGroup.State.choices)}
    return {
        "child_states": [
            (state, labels[state], formatting.number(count))
            for state, count in {"": sum(counts.values()), **counts}.items()
        ],
        "child_state": chosen,
        "child_page": page,
        "children": [(snapshot.group, GroupDisplay(snapshot)) for snapshot in shown],
        "refresh_query": f"?children={chosen}&page={page.number}",
    }
