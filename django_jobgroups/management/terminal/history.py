"""The subcommand ``jobgroups history``."""

from argparse import ArgumentTypeError
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from django.conf import settings
from django.utils import timezone
from django.utils.dateparse import parse_datetime
from rich.console import RenderableType

from django_jobgroups.conf import conf
from django_jobgroups.history import search
from django_jobgroups.management.commands.jobworker import positive
from django_jobgroups.management.terminal.text import plain, table
from django_jobgroups.models import JobAttempt
from django_jobgroups.utils import formatting

SEARCH_OPTIONS = (
    "name",
    "queue",
    "group_id",
    "outcome",
    "error_type",
    "since",
    "until",
    "job_id",
    "word",
)
FIELDS = (
    *("id", "job_id", "name", "queue", "group_id", "attempt", "outcome", "worker", "error_type"),
    *("enqueued_at", "due_at", "started_at", "finished_at"),
)


def add_options(add: Callable[..., object]) -> None:
    add("--job", dest="job_id", type=an_id, metavar="ID", help="One job, with its tracebacks.")
    add("--group", dest="group_id", type=an_id, metavar="ID", help="With its descendants.")
    add("--outcome", choices=JobAttempt.Outcome.values, default="")
    for option in ("--name", "--queue", "--error-type"):
        add(option, default="")
    add("--search", dest="word", default="", help="A job's id, or words as in the admin.")
    for option in ("--since", "--until"):
        add(option, type=moment, metavar="TIME", help="Such as 2031-05-04T12:00, in TIME_ZONE.")
    add("--before", type=positive, metavar="N", help="Go on from an earlier run.")
    add("--limit", type=positive, default=50, metavar="N", help="Default: %(default)s.")


def an_id(text: str) -> int:
    return positive(text.removeprefix("#"))


def moment(text: str) -> datetime:
    if not (parsed := parse_datetime(text)):
        raise ArgumentTypeError(f"{text!r} is not a time, such as 2031-05-04T12:00")
    return timezone.make_aware(parsed) if settings.USE_TZ and timezone.is_naive(parsed) else parsed


def find(options: dict[str, Any]) -> search.Found:
    """Find attempts. Unlike a page of the admin, this searches on until it has enough."""
    attempts: list[search.Shown] = []
    by_id: list[search.Shown] = []
    choices, before = {name: options[name] for name in SEARCH_OPTIONS}, options["before"]
    while True:
        page = search.find(
            search.Search(**choices, before=before), options["limit"] - len(attempts)
        )
        if page.arguments_stop_at:  # The page has looked ahead, but not into the arguments.
            before = page.arguments_stop_at
        else:
            attempts, before = attempts + page.attempts, page.next_before
        by_id += page.by_id.attempts if page.by_id else []
        if not before or len(attempts) >= options["limit"]:
            return search.Found(
                [*(each for each in by_id if each not in attempts), *attempts], before
            )


def as_document(found: search.Found) -> list[dict[str, Any]]:
    return [
        {
            **{name: getattr(each.attempt, name) for name in FIELDS},
            "arguments": each.arguments,
            "traceback": each.traceback,
        }
        for each in found.attempts
    ]


def as_text(found: search.Found, with_tracebacks: bool) -> Iterator[RenderableType]:
    rows = [
        [
            formatting.moment(each.attempt.finished_at),
            f"{each.attempt.name} #{each.attempt.job_id}",
            each.attempt.outcome,
            each.attempt.worker,
            f"{each.attempt.error_type}: {each.message}" if each.traceback else each.preview[:80],
            each.attempt.attempt,
            formatting.brief(each.wait),
            formatting.brief(each.run_time),
        ]
        for each in found.attempts
    ]
    labels = ["ended", "job", "outcome", "worker", "error or arguments"]
    if not conf().keep_history:
        yield "No history is kept: KEEP_HISTORY is zero."
    yield table(labels, ["attempt", "wait", "run"], rows) if rows else "No attempts."
    for each in found.attempts if with_tracebacks else ():
        if each.traceback:
            text = plain(f"Attempt {each.attempt.attempt}:", "bold")
            for line in each.traceback.splitlines():
                text.append("\n").append(plain(f"  {line}"))
            yield text
