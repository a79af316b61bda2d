"""Following groups until they end, or until nothing can happen without an operator."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from django.core.management.base import CommandError
from rich.console import Console, Group
from rich.live import Live

from django_jobgroups.management.terminal import groups, text
from django_jobgroups.models import JobGroup
from django_jobgroups.reports import inspection
from django_jobgroups.reports.explanation import explain, innermost_awaited
from django_jobgroups.reports.status import Snapshot, Status, snapshots

EXIT_CANCELLED = 3
EXIT_HELD = 4
EXIT_TIMED_OUT = 5

POLL_SECONDS = 0.25
# Into a pipe or a log file, mere progress is written no more often than this.
LOG_SECONDS = 5


@dataclass(frozen=True)
class Look:
    watched: list[Snapshot]
    # The watched groups and all that they wait for.
    stages: list[Snapshot]


Show = Callable[[Look], None]


def watch(group_ids: Collection[int], timeout: float | None, show: Show) -> None:
    """Return once all have completed, or raise ``CommandError`` with the reason's exit status."""
    deadline = float("inf") if timeout is None else time.monotonic() + timeout
    stage_ids = inspection.linked_groups(group_ids, "earlier")
    while True:
        stages = snapshots(JobGroup.objects.filter(pk__in=stage_ids).order_by("pk"))
        look = Look([stage for stage in stages if stage.group.pk in group_ids], stages)
        if gone := set(group_ids).difference(stage.group.pk for stage in stages):
            raise CommandError(
                f"Group {min(gone)} has ended and was deleted before it was seen how."
            )
        show(look)
        unfinished = [stage for stage in look.watched if stage.status != Status.COMPLETED]
        if not unfinished:
            return
        for stage in unfinished:
            if stage.status == Status.CANCELLED:
                raise _stop(stage, EXIT_CANCELLED)
        for stage in stages:
            if _needs_an_operator(stage):
                raise _stop(stage, EXIT_HELD)
        if time.monotonic() >= deadline:
            raise _stop(unfinished[0], EXIT_TIMED_OUT)
        time.sleep(POLL_SECONDS)


@contextmanager
def live_bars(console: Console) -> Iterator[Show]:
    with Live(console=console, auto_refresh=False) as live:

        def show(look: Look) -> None:
            reasons = [text.plain(_sentence(stage)) for stage in look.watched]
            live.update(Group(groups.bars(look.stages), "", *reasons), refresh=True)

        yield show


def log_lines(write: Callable[[str], object], as_json: bool) -> Show:
    """Write a line for each group whose status changes and, now and then, for its progress."""
    written: dict[int, tuple[Snapshot, float]] = {}

    def show(look: Look) -> None:
        for stage in look.stages:
            last, at = written.get(stage.group.pk, (None, 0.0))
            is_due = time.monotonic() - at >= LOG_SECONDS
            if (
                not last
                or last.status != stage.status
                or (is_due and last.progress != stage.progress)
            ):
                written[stage.group.pk] = stage, time.monotonic()
                if as_json:
                    write(text.encode(groups.summary(stage)))
                else:
                    write(text.printable(f"{int(stage.progress.percent):3}% {_sentence(stage)}"))

    return show


def _needs_an_operator(stage: Snapshot) -> bool:
    if stage.status not in (Status.ACTIVE, Status.HELD_BY_FAILURES):
        return False
    is_about_to_cancel = stage.has_failures and stage.group.failure_policy == "cancel"
    inner = innermost_awaited(stage) if stage.progress.failed and not is_about_to_cancel else stage
    return stage.is_held_by_failures or inner.is_held_by_failures


def _sentence(stage: Snapshot) -> str:
    return f"{stage.group} (id {stage.group.pk}). {explain(stage)}"


def _stop(stage: Snapshot, exit_status: int) -> CommandError:
    return CommandError(text.printable(_sentence(stage)), returncode=exit_status)
