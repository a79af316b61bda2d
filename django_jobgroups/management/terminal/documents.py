"""What ``--json`` prints."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec

from django_jobgroups.monitoring.explanation import explain
from django_jobgroups.monitoring.failures import Failures
from django_jobgroups.monitoring.status import Standing

GROUP_FIELDS = (
    *("id", "name", "key", "state", "blocked", "waiting", "queueing_complete", "failure_policy"),
    *("max_concurrency", "cancel_reason", "created_at", "finished_at"),
)
PROGRESS_FIELDS = ("total", "succeeded", "failed", "cancelled", "pending", "percent")


def encode(document: object) -> str:
    """One line of ASCII, which is safe for any terminal."""
    return json.dumps(msgspec.to_builtins(document))


def summary(standing: Standing) -> dict[str, Any]:
    return {
        **{name: getattr(standing.group, name) for name in GROUP_FIELDS},
        "status": standing.status.value,
        "progress": {name: getattr(standing.progress, name) for name in PROGRESS_FIELDS},
        "rate": standing.rate,
        "seconds_left": standing.seconds_left,
    }


def details(standing: Standing, failures: Sequence[Failures]) -> dict[str, Any]:
    group = standing.group
    return {
        **summary(standing),
        "explanation": explain(standing),
        "earlier_stages": sorted(group.earlier_stages().values_list("pk", flat=True)),
        "later_stages": sorted(group.later_stages().values_list("pk", flat=True)),
        "failures": failures,
    }
