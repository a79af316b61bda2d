"""Reading a search term as one of the labels that the admin and the command print."""

import re

from django.db.models import Q

from django_jobgroups.db import encoding
from django_jobgroups.groups.models import JobGroup
from django_jobgroups.groups.queryset import JobGroupQuerySet
from django_jobgroups.job import registry
from django_jobgroups.utils import formatting
from django_jobgroups.utils.validation import storable

QUOTES = '"“”'


def cleaned(term: str) -> str:
    return storable(term).strip().strip(QUOTES).strip()


def id_in(term: str) -> int | None:
    """The id in ``12``, ``#12`` or ``Name #12``."""
    match = re.fullmatch(r"(?:.*#)?([0-9]{1,18})", term, re.DOTALL)
    return int(match[1]) if match else None


def labelled_group(term: str) -> JobGroup | None:
    match = re.search(r"(?:^Group | #)([0-9]{1,18})$", term, re.IGNORECASE)
    group = JobGroup.objects.filter(pk=match[1]).first() if match else None
    return group if group and _folded(formatting.label(group)) == _folded(term) else None


def labelled_job_id(term: str) -> int | None:
    """The id in ``#12``, ``Job 12`` or ``Name #12``."""
    if not (match := re.fullmatch(r"(?:job #?|(?:(\S+) )?#)([0-9]{1,18})", term, re.IGNORECASE)):
        return None
    name = match[1]
    is_a_job = not name or "." in name or formatting.similar(name, registry.definitions)
    return int(match[2]) if is_a_job else None


def _folded(label: str) -> list[str]:
    return label.casefold().split()


def search_groups(groups: JobGroupQuerySet, given: str) -> JobGroupQuerySet:
    """An exact key or label finds its groups alone. Else each word must be in a name or key."""
    if not (term := encoding.escaped(cleaned(given))):
        return groups
    by_id = Q(pk=id_in(term)) if formatting.is_id(term.removeprefix("#")) else Q(pk__in=[])
    exact = Q(key__in=[term, encoding.escaped(given)])
    if JobGroup.objects.filter(exact).exists():
        return groups.filter(exact | by_id)
    if group := labelled_group(term):
        return groups.filter(pk=group.pk)
    words = (Q(name__icontains=word) | Q(key__icontains=word) for word in term.split())
    return groups.filter(Q(*words) | by_id)
