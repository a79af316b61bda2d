"""Settling groups, and announcing those that end."""

import logging
import time
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from django.apps import apps

from django_jobgroups import signals
from django_jobgroups.store import database
from django_jobgroups.store import settle as store
from django_jobgroups.store.wakeups import Topic, wake

if TYPE_CHECKING:
    from django_jobgroups.models.group import JobGroup

logger = logging.getLogger("django_jobgroups")

# How long block(), cancel() and the like go on settling before they leave the rest to workers.
CALLER_SECONDS = 0.2


def settle(group_ids: Iterable[int]) -> store.Settlement:
    """Settle each group once."""
    ids, total = sorted(group_ids), store.Settlement()
    for start in range(0, len(ids), store.GROUPS_AT_ONCE):
        settlement = store.settle(ids[start : start + store.GROUPS_AT_ONCE])
        total.released |= settlement.released
        total.unfinished |= settlement.unfinished
        total.contended |= settlement.contended
        for row in settlement.ended:
            _announce_end(apps.get_model("django_jobgroups.JobGroup").from_row(row))
    return total


def settle_on_commit(group_ids: Iterable[int]) -> None:
    database.on_commit(partial(_settle_briefly, set(group_ids)))


def _settle_briefly(group_ids: set[int]) -> None:
    deadline = time.monotonic() + CALLER_SECONDS
    contended: set[int] = set()
    with database.after_the_fact("Left a group for the workers to settle"):
        while group_ids and time.monotonic() < deadline:
            batch = sorted(group_ids)[: store.GROUPS_AT_ONCE]
            settlement = settle(batch)
            group_ids = group_ids.difference(batch) | settlement.unfinished
            contended |= settlement.contended
    if group_ids or contended:
        wake(Topic.UPKEEP)


def _announce_end(group: "JobGroup") -> None:
    label = f"Group {group.pk} {group.name!r}" if group.name else f"Group {group.pk}"
    if group.state == "completed":
        logger.info("%s completed.", label)
        signals.group_completed.notify(type(group), group=group)
    else:
        logger.info("%s was cancelled; reason: %r.", label, group.cancel_reason)
        signals.group_cancelled.notify(type(group), group=group)
