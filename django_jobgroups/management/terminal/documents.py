"""What ``--json`` prints."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec

from django_jobgroups.monitoring import tree
from django_jobgroups.monitoring.explanation import explain
from django_jobgroups.monitoring.failures import Failures
from django_jobgroups.monitoring.job_progress import running_inside
from django_jobgroups.monitoring.status import Snapshot

GROUP_FIELDS = (
    *("id", "name", "key", "state", "blocked", "waiting", "queueing_complete", "failure_policy"),
    *("max_concurrency", "cancel_reason", "created_at", "finished_at", "parent_id"),
)
PROGRESS_FIELDS = ("total", "succeeded", "failed", "cancelled", "pending", "percent")


def encode(document: object) -> str:
    """One line of ASCII, which is safe for any terminal."""
    return json.dumps(msgspec.to_builtins(document))


def summary(snapshot: Snapshot) -> dict[str, Any]:
    return {
        **{name: getattr(snapshot.group, name) for name in GROUP_FIELDS},
        "status": snapshot.status.value,
        "progress": {name: getattr(snapshot.progress, name) for name in PROGRESS_FIELDS},
        "rate": snapshot.rate,
        "seconds_left": snapshot.seconds_left,
    }


def details(snapshot: Snapshot, failures: Sequence[Failures]) -> dict[str, Any]:
    group = snapshot.group
    return {
        **summary(snapshot),
        "explanation": explain(snapshot),
        "earlier_stages": sorted(group.earlier_stages().values_list("pk", flat=True)),
        "later_stages": sorted(group.later_stages().values_list("pk", flat=True)),
        "ancestors": [ancestor.pk for ancestor in tree.ancestors_of(group)],
        "children": tree.children_by_state(group),
        "running": [
            {"id": job.pk, "name": job.name, "progress": progress}
            for job, progress in running_inside(group)
        ],
        "failures": failures,
    }
