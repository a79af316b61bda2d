"""The part of the run's record that must survive rollbacks and outages, and so is a file."""

import json
import os
import time
from datetime import UTC, datetime
from pathlib import Path

from tests.chaos.models import Note


def path_of(name: str) -> Path:
    return Path(os.environ["CHAOS_FOLDER"], name)


def note(kind: str, at: float | None = None, **columns: object) -> None:
    line = json.dumps({"kind": kind, "at": at or time.time(), "pid": os.getpid(), **columns})
    # One unbuffered write, which neither a kill nor another process can tear.
    with path_of("journal").open("ab", buffering=0) as file:
        file.write(f"{line}\n".encode())


def load() -> None:
    """Copy the notes into their table, for the audit."""
    with path_of("journal").open() as file:
        rows = map(json.loads, file)
        notes = (Note(**{**row, "at": datetime.fromtimestamp(row["at"], UTC)}) for row in rows)
        Note.objects.bulk_create(notes, batch_size=5000)
