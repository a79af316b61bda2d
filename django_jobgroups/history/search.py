"""Finding attempts in the history, newest first and a page at a time."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice

from django.db.models import F, Q, QuerySet

from django_jobgroups.db import encoding, listing
from django_jobgroups.groups import searching
from django_jobgroups.groups.models import JobGroup
from django_jobgroups.history.models import JobAttempt
from django_jobgroups.job import registry
from django_jobgroups.job.masking import Masker, message_in

# A word is sought in this many attempts at a time, so that a page stays quick.
SEARCHED_AT_ONCE = 150_000
LOADED_AT_ONCE = 500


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
    word: str = ""  # Or an id, a job's name, or a label of a job or a group.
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
        return (started_at - self.attempt.due_at).total_seconds() if started_at else None

    @property
    def run_time(self) -> float | None:
        started_at = self.attempt.started_at
        return (self.attempt.finished_at - started_at).total_seconds() if started_at else None


@dataclass(frozen=True)
class Found:
    attempts: list[Shown]
    next_before: int | None  # None on the last page.


def find(search: Search, size: int) -> Found:
    """Find a page of attempts. A bare number may be a job's id, whose attempts then come first."""
    term = searching.cleaned(search.word)
    search = replace(search, word="")
    if group := searching.labelled_group(term):
        return _page(replace(search, group_id=group.pk), size)
    if term in registry.definitions:
        return _page(replace(search, name=term), size)
    job_id = None if search.job_id else searching.id_in(term)
    name, mark, _ = term.rpartition("#")
    if job_id and mark and name.strip() in ("", *registry.definitions):
        return _page(replace(search, job_id=job_id), size)
    by_word = _page(replace(search, word=term), size)
    if not job_id:
        return by_word
    of_job = [] if search.before else _page(replace(search, job_id=job_id), size).attempts
    others = [each for each in by_word.attempts if each.attempt.job_id != job_id]
    return Found(of_job + others, by_word.next_before)


def _page(search: Search, size: int) -> Found:
    attempts, stopped_at = _matching(search), None
    if search.word:
        attempts, stopped_at = _with_word(attempts, search)
        shown = list(islice(_showing(search.word, attempts, size + 1), size + 1))
    elif search.job_id:
        shown = _load(list(_ids_in_small_range(attempts)[: size + 1]))
    else:
        shown = _load(listing.newest(attempts, size + 1, search.before))
    return Found(shown[:size], shown[size - 1].attempt.pk if len(shown) > size else stopped_at)


def _showing(word: str, attempts: QuerySet[JobAttempt], wanted: int) -> Iterator[Shown]:
    """The attempts that show the word once masked, or a search would confirm a guessed secret."""
    pattern, ids = re.compile(_whole(word), re.IGNORECASE), _ids_in_small_range(attempts)
    first = list(ids[:wanted])
    yield from (each for each in _load(first) if pattern.search(each.preview))
    rest = list(ids.filter(pk__lt=first[-1])) if len(first) == wanted else []
    for start in range(0, len(rest), LOADED_AT_ONCE):
        chunk = _load(rest[start : start + LOADED_AT_ONCE])
        yield from (each for each in chunk if pattern.search(each.preview))


def _ids_in_small_range(attempts: QuerySet[JobAttempt]) -> QuerySet[JobAttempt, int]:
    """The ids, newest first. The sum only keeps the planner from walking the whole table."""
    return attempts.order_by(-(F("pk") + 0)).values_list("pk", flat=True)


def _load(ids: list[int]) -> list[Shown]:
    return [Shown.of(attempt) for attempt in JobAttempt.objects.filter(pk__in=ids).order_by("-pk")]


def _matching(search: Search) -> QuerySet[JobAttempt]:
    lookups = {
        "name": encoding.escaped(search.name),
        "queue": encoding.escaped(search.queue),
        "outcome": search.outcome,
        "job_id": search.job_id,
        "finished_at__gte": search.since,
        "finished_at__lte": search.until,
        "pk__lt": search.before,
    }
    attempts = JobAttempt.objects.filter(**{key: value for key, value in lookups.items() if value})
    if kind := encoding.escaped(search.error_type):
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
    """The next attempts that have the word, and the id to go on from if there are more."""
    attempts = attempts.filter(arguments__iregex=_whole(search.word, encoding.escaped_json))
    if search.job_id:
        return attempts, None
    in_time = _matching(Search(since=search.since, until=search.until, before=search.before))
    first, last = listing.id_range(in_time)
    start = last - SEARCHED_AT_ONCE + 1
    return attempts.filter(pk__range=(start, last)), start if start > first else None


def _whole(word: str, as_stored: Callable[[str], str] = str) -> str:
    """A pattern that Python and PostgreSQL read alike, whose locale may know only ASCII's cases."""

    def in_any_case(letter: str) -> str:
        cases = (as_stored(case) for case in (letter, letter.lower(), letter.upper()))
        return "(" + "|".join(case.replace("\\", "\\\\") for case in cases) + ")"

    letters = (re.escape(letter) if letter.isascii() else in_any_case(letter) for letter in word)
    return rf"(^|\W|\\[nrt]){''.join(letters)}(\W|$)"
