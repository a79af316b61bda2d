"""Finding attempts in the history, newest first and a page at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice

from django.db.models import F, Q, QuerySet

from django_jobgroups.db import encoding, listing
from django_jobgroups.groups import searching
from django_jobgroups.groups.models import JobGroup
from django_jobgroups.history import metrics
from django_jobgroups.history.models import JobAttempt
from django_jobgroups.job import registry
from django_jobgroups.job.masking import Masker, message_in
from django_jobgroups.job.searching import Words, having_error_type
from django_jobgroups.utils.formatting import is_id

# A word is sought in this many attempts at a time, so that a page stays quick.
SEARCHED_AT_ONCE = 150_000
LOADED_AT_ONCE = 500

_IS_TROUBLE = ~Q(outcome=JobAttempt.Outcome.SUCCEEDED)  # These have an index.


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
    word: str = ""  # Several words, an id, or a label of a job or a group.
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
    # If the term is a bare number, the attempts of the job that has it as its id.
    by_id: "Found | None" = None
    # Whether the arguments were searched less far back than the names and exceptions.
    arguments_stop_at: int | None = None


def find(search: Search, size: int) -> Found:
    term = searching.cleaned(search.word)
    search = replace(search, word="")
    if group := searching.labelled_group(term):
        return _page(replace(search, group_id=group.pk), size)
    if job_id := searching.labelled_job_id(term):
        return _page(replace(search, job_id=job_id), size)
    if not term or term in registry.definitions:
        return _page(replace(search, name=term or search.name), size)
    found = _page_with_words(search, Words(term, metrics.names()), size)
    if is_id(term) and int(term) and not (search.job_id or search.before):
        return replace(found, by_id=_page(replace(search, job_id=int(term)), size))
    return found


def time_of(attempt_id: int | None) -> datetime | None:
    """When the first attempt from this id on ended. With None, the first that is kept."""
    attempts = JobAttempt.objects.filter(pk__gte=attempt_id or 0).order_by("pk")
    return attempts.values_list("finished_at", flat=True).first()


def _page(search: Search, size: int, condition: Q | None = None) -> Found:
    attempts = _matching(search).filter(condition or Q())
    if search.job_id:
        return _cut(_load(list(_ids_in_small_range(attempts)[: size + 1])), size)
    return _cut(_load(listing.newest(attempts, size + 1, search.before)), size)


def _cut(shown: list[Shown], size: int, stopped_at: int | None = None) -> Found:
    return Found(shown[:size], shown[size - 1].attempt.pk if len(shown) > size else stopped_at)


def _page_with_words(search: Search, words: Words, size: int) -> Found:
    attempts, stopped_at = _matching(search).filter(words.may_match()), None
    if not search.job_id:
        in_time = _matching(Search(since=search.since, until=search.until, before=search.before))
        first, last = listing.id_range(in_time)
        start = last - SEARCHED_AT_ONCE + 1
        attempts = attempts.filter(pk__range=(start, last))
        stopped_at = start if start > first else None
    shown = list(islice(_showing(words, attempts, size + 1), size + 1))
    if stopped_at and not shown:  # A rare class or exception is quick to find further back.
        older = replace(search, before=stopped_at)
        labels = words.in_labels() & (Q() if words.name_a_class else _IS_TROUBLE)
        if words.may_be_labels and (found := _page(older, size, labels)).attempts:
            return replace(found, arguments_stop_at=stopped_at)
    return _cut(shown, size, stopped_at)


def _showing(words: Words, attempts: QuerySet[JobAttempt], wanted: int) -> Iterator[Shown]:
    def matching(ids: list[int]) -> Iterator[Shown]:
        for each in _load(ids):
            if words.match(each.attempt.name, each.attempt.error_type, each.preview):
                yield each

    ids = _ids_in_small_range(attempts)
    yield from matching(first := list(ids[:wanted]))
    rest = list(ids.filter(pk__lt=first[-1])) if len(first) == wanted else []
    for start in range(0, len(rest), LOADED_AT_ONCE):
        yield from matching(rest[start : start + LOADED_AT_ONCE])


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
    if search.error_type:
        attempts = attempts.filter(_IS_TROUBLE, having_error_type(search.error_type))
    if search.group_id:
        tree = JobGroup.objects.filter(pk=search.group_id).with_descendants()
        has_children = JobGroup.objects.filter(parent=search.group_id).exists()
        attempts = attempts.filter(
            Q(group_id__in=tree) if has_children else Q(group_id=search.group_id)
        )
    return attempts
