"""The private names that tests of behaviour use, so that a move in the package changes one file.

Only the tests of one mechanism import it themselves.
"""

from django_jobgroups.arguments.codec import Codec
from django_jobgroups.claiming import statements, surveys, workers
from django_jobgroups.claiming.claimer import Claimer
from django_jobgroups.claiming.fairness import PAGE_SIZE
from django_jobgroups.claiming.lanes import Lane
from django_jobgroups.claiming.prefetch import Capacity, Prefetch
from django_jobgroups.conf import conf
from django_jobgroups.db import database, listing, local_settings, sessions
from django_jobgroups.db.encoding import CODECS, has
from django_jobgroups.db.errors import is_connection_error
from django_jobgroups.execution import finishing, queries
from django_jobgroups.execution.completer import complete
from django_jobgroups.execution.host import Host
from django_jobgroups.execution.outcomes import (
    SUCCEEDED,
    UNSTARTED,
    Cancelled,
    Committed,
    Errored,
    Postponed,
    Released,
    Snoozed,
    Succeeded,
)
from django_jobgroups.groups import changes, ledger, nesting, settler, settling
from django_jobgroups.groups.pruning import prune_groups
from django_jobgroups.groups.settler import settle, settle_fully
from django_jobgroups.history import metrics, pruning, search
from django_jobgroups.job import progress, receipts, registry, waiting
from django_jobgroups.job.context import JobContext
from django_jobgroups.job.masking import Masker
from django_jobgroups.job.models import JobRecordQuerySet
from django_jobgroups.job.rows import enqueuing_job
from django_jobgroups.limits import pauses, rates
from django_jobgroups.masking.secrets import MASK, Secrets
from django_jobgroups.reports import inspection, queue_counts, sentry
from django_jobgroups.reports.explanation import explain
from django_jobgroups.reports.queues import FIGURES
from django_jobgroups.reports.status import having_status, snapshots
from django_jobgroups.schedule import operating
from django_jobgroups.schedule.firing import Scheduler
from django_jobgroups.schedule.rules import Contender
from django_jobgroups.utils.annotations import alternatives
from django_jobgroups.worker.config import WorkerConfig
from django_jobgroups.worker.connections.own import socket_of
from django_jobgroups.worker.supervisor import recovery
from django_jobgroups.worker.supervisor.main import MAX_RETIRING, Supervisor
from django_jobgroups.worker.supervisor.recovery import ORPHANS_AT_ONCE

__all__ = [
    "CODECS",
    "FIGURES",
    "MASK",
    "MAX_RETIRING",
    "ORPHANS_AT_ONCE",
    "PAGE_SIZE",
    "SUCCEEDED",
    "UNSTARTED",
    "Cancelled",
    "Capacity",
    "Claimer",
    "Codec",
    "Committed",
    "Contender",
    "Errored",
    "Host",
    "JobContext",
    "JobRecordQuerySet",
    "Lane",
    "Masker",
    "Postponed",
    "Prefetch",
    "Released",
    "Scheduler",
    "Secrets",
    "Snoozed",
    "Succeeded",
    "Supervisor",
    "WorkerConfig",
    "alternatives",
    "changes",
    "complete",
    "conf",
    "database",
    "enqueuing_job",
    "explain",
    "finishing",
    "has",
    "having_status",
    "inspection",
    "is_connection_error",
    "ledger",
    "listing",
    "local_settings",
    "metrics",
    "nesting",
    "operating",
    "pauses",
    "progress",
    "prune_groups",
    "pruning",
    "queries",
    "queue_counts",
    "rates",
    "receipts",
    "recovery",
    "registry",
    "search",
    "sentry",
    "sessions",
    "settle",
    "settle_fully",
    "settler",
    "settling",
    "snapshots",
    "socket_of",
    "statements",
    "surveys",
    "waiting",
    "workers",
]
