"""The jobs in the snapshots. Their names and fields must stay as they are."""

import os
import time
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from django.contrib.auth.models import Group

from django_jobgroups import Job, PermanentError, Snooze, current_job
from django_jobgroups.models import JobGroup, JobRecord
from tests.backend.framework import task

# Before the upgrade, jobs fail, hang or crash as they are told. After it, all succeed.
IS_BEFORE = "TEST_BEFORE_UPGRADE" in os.environ


def record(label):
    Group.objects.create(name=label)  # The name is unique, so a second run would fail.


class Step(Job):
    label: str
    before: str = "succeed"

    def perform(self):
        match IS_BEFORE and self.before:
            case "raise":
                raise ValueError(self.label)
            case "fail":
                raise PermanentError(self.label)
            case "snooze":
                raise Snooze(timedelta(days=1))
            case "hang":
                time.sleep(3600)
            case "crash":
                if JobRecord.objects.get(pk=current_job().id).quarantined:
                    time.sleep(3600)
                os._exit(1)
        record(self.label)

    def retry_delay(self, attempt):
        return timedelta(days=1)


class AtomicStep(Step):
    class Meta:
        atomic = True


class Payment(Step):
    class Meta:
        at_most_once = True


class Price(Job):
    cents: int

    class Meta:
        keep_result = True

    def perform(self) -> Decimal:
        return Decimal(self.cents) / 100


class Total(Job):
    def perform(self):
        record(f"total {sum(current_job().group.results())}")


@dataclass
class Row:
    sku: str
    since: date


class Rich(Job):
    team: Group
    rows: list[Row]
    by_number: dict[int, tuple[Decimal, bytes]]
    at: datetime
    path: Path
    anything: Any

    def perform(self):
        assert self == rich(self.team)
        record(f"rich for {self.team.name} as {current_job().metadata['user']}")


def rich(team):
    return Rich(
        team=team,
        rows=[Row("é\0", date(2026, 1, 2))],
        by_number={2: (Decimal("1.50"), b"\xff"), 1: (Decimal(0), b"")},
        at=datetime(2026, 1, 2, 3, 4, 5, 6, UTC),
        path=Path("/uploads/a b.csv"),
        anything={"z": [1, 1.0, None], "a": {}},
    )


class Resuming(Job):
    def perform(self):
        job = current_job()
        if IS_BEFORE:
            job.report_progress(2, 5, "rows")
            job.save_checkpoint({"row": 2})
            raise Snooze(timedelta(days=36_000))
        record(f"resumed at {job.checkpoint['row']}")


class Branch(AtomicStep):
    """Opens a child of its group."""

    def perform(self):
        super().perform()
        end = AtomicStep(label=f"{self.label} child completed")
        with JobGroup.objects.open(parent=current_job().group, on_completion_job=end) as child:
            child.enqueue_many(AtomicStep(label=f"{self.label} leaf {n}") for n in range(3))


class Holding(AtomicStep):
    """Keeps its transaction, with a lock on the jobs' table, until it is let go."""

    def perform(self):
        AtomicStep(label=f"{self.label} sequel").enqueue()
        folder = Path(os.environ["TEST_MARKS"])
        (folder / "holding").touch()
        while not (folder / "let go").exists():
            time.sleep(0.02)
        super().perform()


@task
def double(number):
    if IS_BEFORE and number < 0:
        raise ValueError(number)
    return 2 * number
