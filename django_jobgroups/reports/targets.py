"""The queues, classes and keys to pause or limit, and names that are none of them."""

from collections.abc import Iterator

from django.db.models import Q
from django.utils.translation import gettext as _

from django_jobgroups.db import encoding, listing
from django_jobgroups.job import registry
from django_jobgroups.limits import reports
from django_jobgroups.limits.limit import Scope
from django_jobgroups.limits.masking import masked_keys
from django_jobgroups.models import JobRecord
from django_jobgroups.reports import limits, queue_counts
from django_jobgroups.utils.formatting import similar

KEYS_COMPARED = 200


def queues_and_classes() -> dict[str, set[str]]:
    """The names that the code, the workers and a sample of the jobs have, by scope."""
    in_use = queue_counts.queues_and_names()
    queues = {queue for queue, _name in in_use}
    queues.update(known.options.queue for known in registry.definitions.values())
    queues.update(*(worker["queues"] for worker in queue_counts.live_workers()))
    return {Scope.QUEUE: queues, Scope.JOB: {*registry.names(), *(name for _q, name in in_use)}}


def doubts_about(scope: str, target: str) -> Iterator[str]:
    """Sentences on why the name may be a mistake. There are none if it is known."""
    known = queues_and_classes()
    if target in known.get(scope, ()) or _is_in_use(scope, encoding.escaped(target)):
        return
    unknown: dict[str, str] = {
        Scope.JOB: _("No job class or task of that name is known here."),
        Scope.KEY: _("No job has that key just now."),
        Scope.QUEUE: _("No job, class or worker names that queue."),
    }
    yield unknown[scope]
    loads = limits.busiest_keys(count=KEYS_COMPARED).loads
    known[Scope.KEY] = set(masked_keys({x.key: x.example_id for x in loads}).values())
    alike = [limits.subject(kind, name) for kind in known for name in similar(target, known[kind])]
    if alike:
        yield _("Did you mean %s?") % _(" or ").join(alike[:3])


def _is_in_use(scope: str, target: str) -> bool:
    if scope == Scope.KEY:
        return bool(reports.oldest_of(target)) or _any_job(limits.having_key(target))
    if scope == Scope.JOB:
        return bool(registry.find(target)) or _any_job(Q(name=target))
    return _any_job(Q(queue=target))


def _any_job(condition: Q) -> bool:
    return bool(listing.newest(JobRecord.objects.filter(condition), 1))
