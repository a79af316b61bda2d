"""The part of the run's record that must survive rollbacks and outages, and so is a file."""

import json
import os
import time
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path

from django.db import connection

COLUMNS = ("kind", "at", "pid", "group_id", "job_id", "seconds", "text")


def path_of(name: str) -> Path:
    return Path(os.environ["CHAOS_FOLDER"], name)


def note(kind: str, at: float | None = None, **columns: object) -> None:
    line = json.dumps({"kind": kind, "at": at or time.time(), "pid": os.getpid(), **columns})
    # One unbuffered write, which neither a kill nor another process can tear.
    with path_of("journal").open("ab", buffering=0) as file:
        file.write(f"{line}\n".encode())


def load() -> None:
    """Copy the notes into their table, for the audit."""
    copy = f"COPY chaos_note ({', '.join(COLUMNS)}) FROM STDIN"
    with path_of("journal").open() as file, connection.cursor() as cursor, cursor.copy(copy) as to:
        for row in map(json.loads, takewhile(lambda line: line.endswith("\n"), file)):
            row.update(at=datetime.fromtimestamp(row["at"], UTC), text=row.get("text", ""))
            to.write_row([row.get(column) for column in COLUMNS])
