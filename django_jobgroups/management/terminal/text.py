"""Tables and bars for people. Whatever comes from the database goes through ``plain``."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from django_jobgroups.models import Progress
from django_jobgroups.monitoring import formatting, tree
from django_jobgroups.monitoring.explanation import explain
from django_jobgroups.monitoring.failures import Failures
from django_jobgroups.monitoring.job_progress import running_inside
from django_jobgroups.monitoring.queues import FIGURES, Stats, figures_as_text, unserved
from django_jobgroups.monitoring.status import Snapshot

BAR_WIDTH = 20
COUNTS = ("succeeded", "failed", "cancelled", "pending")
# The characters differ too, for terminals without colour.
LOOKS = (("█", "green"), ("▓", "red"), ("▒", "bright_black"), ("░", "bright_black"))


def printable(text: object) -> str:
    """Spell out control characters, with which a name could drive the terminal."""
    return "".join(
        char if char.isprintable() or unicodedata.category(char) == "Zs" else repr(char)[1:-1]
        for char in str(text)
    )


def plain(text: object, style: str = "") -> Text:
    return Text(printable(text), style=style)


def table(labels: Sequence[str], numbers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    result = Table(
        *(Column(label, overflow="fold") for label in labels),
        *(Column(label, justify="right", no_wrap=True) for label in numbers),
        box=None,
        pad_edge=False,
    )
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return result


def bar(progress: Progress) -> Text:
    drawn, counted = Text(), 0
    for count, (character, colour) in zip(COUNTS, LOOKS, strict=True):
        counted += getattr(progress, count)
        end = round(BAR_WIDTH * counted / progress.total) if progress.total else 0
        drawn.append(character * (end - len(drawn)), colour)
    drawn.append(" " * (BAR_WIDTH - len(drawn)) + f"{int(progress.percent):4}%")
    return drawn


def groups(snapshots: Iterable[Snapshot]) -> Table:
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


def group(
    snapshot: Snapshot, stages: Sequence[Snapshot], failures: Sequence[Failures]
) -> Iterator[RenderableType]:
    key = f", key {snapshot.group.key}" if snapshot.group.key else ""
    yield Text.assemble(
        plain(snapshot.group, "bold"),
        plain(f" (id {snapshot.group.pk}{key})"),
        "\n",
        plain(explain(snapshot)),
    )
    if ancestors := tree.ancestors_of(snapshot.group):
        yield plain(f"Inside {' > '.join(map(formatting.label, ancestors))}")
    yield groups(stages)
    if counts := tree.children_by_state(snapshot.group):
        states = ", ".join(f"{formatting.number(n)} {state}" for state, n in counts.items())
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


def queues_and_workers(current: Stats) -> Iterator[RenderableType]:
    queues = (
        [
            name,
            *figures_as_text(queue).values(),
            "" if (age := queue["oldest_runnable_age"]) is None else formatting.duration(age),
            queue["workers"],
        ]
        for name, queue in current["queues"].items()
    )
    yield table(["queue"], [*FIGURES, "oldest", "workers"], queues)
    if current["workers"]:
        workers = (
            [
                w["id"],
                w["host"],
                ", ".join(w["queues"]) or "all",
                w["pid"],
                w["threads"],
                w["running"],
            ]
            for w in current["workers"]
        )
        yield table(["worker", "host", "queues"], ["pid", "threads", "running"], workers)
    if any(queue["estimated"] for queue in current["queues"].values()):
        yield plain("~ marks an estimate; --exact counts every job.")
    for name in unserved(current["queues"]):
        yield plain(f"The queue {name} has work, and no live worker serves it.", "yellow")
