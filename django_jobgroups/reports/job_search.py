"""Finding the jobs in the queue by what their list shows."""

from dataclasses import dataclass
from typing import Any

from django.db.models import Q

from django_jobgroups.db import listing
from django_jobgroups.groups import searching
from django_jobgroups.history.recording import MAX_ARGUMENT_BYTES
from django_jobgroups.job.masking import Masker
from django_jobgroups.job.searching import Words
from django_jobgroups.models import JobRecord
from django_jobgroups.reports import queue_counts, relatives
from django_jobgroups.reports.members import if_small
from django_jobgroups.utils.formatting import is_id

# Arguments are sought in so many jobs at a time, and so many of those are masked and compared.
SEARCHED_AT_ONCE = 20_000
COMPARED_AT_ONCE = 1000


@dataclass(frozen=True)
class Found:
    jobs: Any
    has_read_arguments: bool = False
    stopped_at: int | None = None  # The arguments of the jobs below this id were not read.
    by_id: JobRecord | None = None  # The job whose id the term is, if it is not among the jobs.


def find(among: Any, given: str, before: int | None) -> Found:
    if not (term := searching.cleaned(given)):
        return Found(among.none() if given.strip() else among)
    if group := searching.labelled_group(term):
        return Found(relatives.jobs_inside(group, among))
    if job_id := searching.labelled_job_id(term):
        return Found(among.filter(pk=job_id))
    words = Words(term, (name for _queue, name in queue_counts.queues_and_names()))
    ids, stopped_at = _by_arguments(among, words, before)
    by_id = among.filter(pk=term).only("name").first() if is_id(term) else None
    if by_id and (not ids or by_id.pk in ids):
        ids, by_id = [*ids, by_id.pk], None
    matches = Q(pk__in=ids) | words.in_labels() if words.may_be_labels else Q(pk__in=ids)
    return Found(among.filter(matches), True, stopped_at, by_id)


def _by_arguments(among: Any, words: Words, before: int | None) -> tuple[list[int], int | None]:
    if not (newest := listing.newest(among, SEARCHED_AT_ONCE + 1, before)):
        return [], None
    stopped_at = newest[SEARCHED_AT_ONCE - 1] if len(newest) > SEARCHED_AT_ONCE else None
    # A list that is sparse in the table is not read again.
    searched = among.filter(pk__range=(stopped_at or newest[-1], newest[0]))
    if newest[0] - newest[-1] > 2 * len(newest):
        searched = JobRecord.objects.filter(pk__in=newest[:SEARCHED_AT_ONCE])
    candidates = searched.annotate(small=if_small("arguments", MAX_ARGUMENT_BYTES))
    candidates = candidates.filter(words.may_match("small")).exclude(words.in_labels())
    found = candidates.order_by("-pk").values_list("pk", "name", "error_type", "small")
    if len(rows := list(found[:COMPARED_AT_ONCE])) == COMPARED_AT_ONCE:
        stopped_at = rows[-1][0]
    return [
        pk
        for pk, name, error_type, arguments in rows
        if words.match(name, error_type, Masker(name).preview(arguments or ""))
    ], stopped_at
