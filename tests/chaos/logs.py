"""What the audit reads from the logs of the workers and the server."""

import re

from tests.chaos import journal
from tests.chaos.models import Effect


def figures() -> dict[str, int]:
    return {"connections refused": len(_lines_with("too many connections", "postgresql.log"))}


def violations() -> dict[str, list[str]]:
    logged = set(re.findall(r"Working on <(.+?)>", _read("workers.log")))
    paths = Effect.objects.values_list("path", flat=True)
    return {
        "a deadlock": _lines_with("deadlock detected", "postgresql.log"),
        "a worker's own thread died": _lines_with("thread died", "workers.log"),
        "a job's log line is missing": [path for path in paths if path not in logged],
    }


def _lines_with(text: str, name: str) -> list[str]:
    return [line for line in _read(name).splitlines() if text in line]


def _read(name: str) -> str:
    return journal.path_of(name).read_text(errors="replace")
