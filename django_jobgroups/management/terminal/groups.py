"""Groups for ``jobgroups list``, ``show`` and ``watch``, as text and as JSON."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from django_jobgroups.management.terminal.text import plain, table
from django_jobgroups.models import JobGroup, Progress
from django_jobgroups.reports import relatives
from django_jobgroups.reports.explanation import explain
from django_jobgroups.reports.members import Failures, running_inside
from django_jobgroups.reports.status import Snapshot
from django_jobgroups.utils import formatting

BAR_WIDTH = 20
COUNTS = ("succeeded", "failed", "cancelled", "pending")
# The characters differ too, for terminals without colour.
LOOKS = (("█", "green"), ("▓", "red"), ("▒", "bright_black"), ("░", "bright_black"))

PROGRESS_FIELDS = ("total", "succeeded", "failed", "cancelled", "pending", "percent")


def bar(progress: Progress) -> Text:
    drawn, counted = Text(), 0
    for count, (character, colour) in zip(COUNTS, LOOKS, strict=True):
        counted += getattr(progress, count)
        end = round(BAR_WIDTH * counted / progress.total) if progress.total else 0
        drawn.append(character * (end - len(drawn)), colour)
    drawn.append(" " * (BAR_WIDTH - len(drawn)) + f"{int(progress.percent):4}%")
    return drawn


def groups_table(snapshots: Iterable[Snapshot]) -> Table:
    rows = (
        [
            s.group.pk,
            s.group,
            s.status.label,
            *(formatting.number(getattr(s.progress, c)) for c in COUNTS),
        ]
        for s in snapshots
    )
    return table(["id", "name", "state"], COUNTS, rows)


def bars(snapshots: Iterable[Snapshot]) -> Table:
    rows = (
        [
            formatting.label(s.group),
            s.status.label,
            bar(s.progress),
            formatting.number(s.progress.failed),
            formatting.rate(s.rate) if s.rate else "",
            formatting.duration(s.seconds_left) if s.seconds_left else "",
        ]
        for s in snapshots
    )
    return table(["name", "state"], ["progress", "failed", "rate", "left"], rows)


def group_page(
    snapshot: Snapshot, stages: Sequence[Snapshot], failures: Sequence[Failures]
) -> Iterator[RenderableType]:
    key = f", key {snapshot.group.key}" if snapshot.group.key else ""
    tenant = f", tenant {snapshot.tenant}" if snapshot.tenant else ""
    yield Text.assemble(
        plain(snapshot.group, "bold"),
        plain(f" (id {snapshot.group.pk}{tenant}{key})"),
        "\n",
        plain(explain(snapshot)),
    )
    if ancestors := relatives.ancestors_of(snapshot.group):
        yield plain(f"Inside {' > '.join(map(formatting.label, ancestors))}")
    yield groups_table(stages)
    if counts := relatives.children_by_state(snapshot.group):
        states = ", ".join(
            f"{formatting.number(n)} {'not ended' if state == JobGroup.State.ACTIVE else state}"
            for state, n in counts.items()
        )
        yield plain(f"Children: {states}. `list --parent {snapshot.group.pk}` shows them.")
    if running := running_inside(snapshot.group):
        jobs = (
            [job, "" if p is None else f"{formatting.share_done(p.done, p.total)} {p.message}"]
            for job, p in running
        )
        yield table(["running", "progress"], [], jobs)
    if failures:
        rows = ([kind.error_type, kind.message, formatting.number(kind.jobs)] for kind in failures)
        yield table(["exception", "example"], ["jobs"], rows)


GROUP_FIELDS = (
    *("id", "name", "key", "state", "blocked", "waiting", "queueing_complete", "failure_policy"),
    *("max_concurrency", "cancel_at", "cancel_reason", "created_at", "finished_at", "parent_id"),
)


def summary(snapshot: Snapshot) -> dict[str, Any]:
    return {
        **{name: getattr(snapshot.group, name) for name in GROUP_FIELDS},
        "tenant": snapshot.tenant or None,
        "status": snapshot.status.value,
        "progress": {name: getattr(snapshot.progress, name) for name in PROGRESS_FIELDS},
        "rate": snapshot.rate,
        "seconds_left": snapshot.seconds_left,
    }


def details(snapshot: Snapshot, failures: Sequence[Failures]) -> dict[str, Any]:
    group = snapshot.group
    return {
        **summary(snapshot),
        "explanation": explain(snapshot),
        "earlier_stages": sorted(group.earlier_stages().values_list("pk", flat=True)),
        "later_stages": sorted(group.later_stages().values_list("pk", flat=True)),
        "ancestors": [ancestor.pk for ancestor in relatives.ancestors_of(group)],
        "children": relatives.children_by_state(group),
        "running": [
            {"id": job.pk, "name": job.name, "progress": progress}
            for job, progress in running_inside(group)
        ],
        "failures": failures,
    }
