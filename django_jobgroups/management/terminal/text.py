"""Tables and bars for people. Whatever comes from the database goes through ``plain``."""

import json
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from django_jobgroups.reports.queues import FIGURES, Stats, figures_as_text, unserved
from django_jobgroups.utils import formatting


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


def encode(document: object) -> str:
    """One line of ASCII, which is safe for any terminal."""
    return json.dumps(msgspec.to_builtins(document))
