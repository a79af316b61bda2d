"""Finding attempts in the history, newest first and a page at a time."""

import re
from dataclasses import dataclass
from datetime import datetime

from django.db.models import F, Q, QuerySet

from django_jobgroups.models import JobAttempt, JobGroup
from django_jobgroups.monitoring.failures import message_in
from django_jobgroups.monitoring.masking import Masker
from django_jobgroups.store.reports import listing

# A word is sought in this many attempts at a time, so that a page stays quick.
SEARCHED_AT_ONCE = 150_000


@dataclass(frozen=True, kw_only=True)
class Search:
    name: str = ""
    queue: str = ""
    group_id: int | None = None
    outcome: str = ""
    error_type: str = ""
    since: datetime | None = None
    until: datetime | None = None
    job_id: int | None = None
    word: str = ""
    before: int | None = None  # Where the page before has stopped.


@dataclass(frozen=True)
class Shown:
    """An attempt with its secrets masked."""

    attempt: JobAttempt
    arguments: dict[str, str] | None
    traceback: str

    @classmethod
    def of(cls, attempt: JobAttempt, indent: int | None = None) -> "Shown":
        masker = Masker(attempt.name)
        arguments = None if attempt.arguments is None else masker.fields(attempt.arguments, indent)
        return cls(attempt, arguments, masker.error(attempt.traceback))

    @property
    def message(self) -> str:
        return message_in(self.traceback, self.attempt.error_type)

    @property
    def preview(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in (self.arguments or {}).items())

    @property
    def wait(self) -> float | None:
        started_at = self.attempt.started_at
        return max(0, (started_at - self.attempt.due_at).total_seconds()) if started_at else None

    @property
    def run_time(self) -> float | None:
        started_at = self.attempt.started_at
        return (self.attempt.finished_at - started_at).total_seconds() if started_at else None


@dataclass(frozen=True)
class Found:
    attempts: list[Shown]
    next_before: int | None  # None on the last page.


def find(search: Search, size: int) -> Found:
    attempts, stopped_at = _matching(search), None
    if search.word:
        attempts, stopped_at = _with_word(attempts, search)
    if search.job_id or search.word:  # Either has made it a small range of an index.
        ids = list(attempts.order_by(-(F("pk") + 0)).values_list("pk", flat=True)[: size + 1])
    else:
        ids = listing.newest(attempts, size + 1, search.before)
    shown = map(Shown.of, JobAttempt.objects.filter(pk__in=ids[:size]).order_by("-pk"))
    # Only what can be seen is found, or the search would confirm a guess at a secret.
    word = re.compile(_whole(search.word), re.IGNORECASE)
    visible = [each for each in shown if not search.word or word.search(each.preview)]
    return Found(visible, ids[size - 1] if len(ids) > size else stopped_at)


def _matching(search: Search) -> QuerySet[JobAttempt]:
    lookups = {
        "name": search.name,
        "queue": search.queue,
        "outcome": search.outcome,
        "job_id": search.job_id,
        "finished_at__gte": search.since,
        "finished_at__lte": search.until,
        "pk__lt": search.before,
    }
    attempts = JobAttempt.objects.filter(**{key: value for key, value in lookups.items() if value})
    if kind := search.error_type:
        attempts = attempts.exclude(outcome=JobAttempt.Outcome.SUCCEEDED)  # For their index.
        attempts = attempts.filter(Q(error_type=kind) | Q(error_type__endswith=f".{kind}"))
    if search.group_id:
        tree = JobGroup.objects.filter(pk=search.group_id).with_descendants()
        has_children = JobGroup.objects.filter(parent=search.group_id).exists()
        attempts = attempts.filter(
            Q(group_id__in=tree) if has_children else Q(group_id=search.group_id)
        )
    return attempts


def _with_word(
    attempts: QuerySet[JobAttempt], search: Search
) -> tuple[QuerySet[JobAttempt], int | None]:
    """Those with the word among the next ones, and the id to go on from if there are more."""
    attempts = attempts.filter(arguments__iregex=_whole(search.word))
    if search.job_id:
        return attempts, None
    in_time = _matching(Search(since=search.since, until=search.until, before=search.before))
    first, last = listing.id_range(in_time)
    start = last - SEARCHED_AT_ONCE + 1
    return attempts.filter(pk__range=(start, last)), start if start > first else None


def _whole(word: str) -> str:
    """A pattern that Python and PostgreSQL read alike."""
    return rf"(^|\W|\\[nrt]){re.escape(word)}(\W|$)"
