"""Settling groups. Callers, workers and the test helpers all do it through here."""

import time
from collections.abc import Collection, Iterable
from functools import partial

from django import db
from django.dispatch import Signal

from django_jobgroups.store import database
from django_jobgroups.store.groups.admission import being_opened
from django_jobgroups.store.groups.settling import GROUPS_AT_ONCE, Settlement, settle_batch
from django_jobgroups.store.isolation import may_be_one_rows_fault
from django_jobgroups.store.wakeups import Topic, wake

# How long block(), cancel() and the like go on settling before they leave the rest to workers.
CALLER_SECONDS = 0.2

# Sent with the ``row`` of each group that has ended here. The group's model announces it.
group_ended = Signal()


def settle(
    group_ids: Iterable[int], deadline: float = float("inf"), refused_jobs: Collection[int] = ()
) -> Settlement:
    """Settle each group once. Those that are not reached by the deadline count as unfinished."""
    ids, total = sorted(set(group_ids).difference(list(being_opened))), Settlement()
    for start in range(0, len(ids), GROUPS_AT_ONCE):
        if time.monotonic() > deadline:
            total.unfinished.update(ids[start:])
            break
        try:
            settlement = settle_batch(batch := ids[start : start + GROUPS_AT_ONCE], refused_jobs)
        except db.Error as error:
            if not may_be_one_rows_fault(error):
                raise
            total.refused.append((batch, error))
            continue
        total.released |= settlement.released
        total.unfinished |= settlement.unfinished
        total.contended |= settlement.contended
        for row in settlement.ended:
            group_ended.send(None, row=row)
    return total


def settle_fully(group_ids: Iterable[int], seconds: float = float("inf")) -> bool:
    """Settle the groups, and all that this affects. Return whether nothing is left to do."""
    deadline = time.monotonic() + seconds
    unfinished, is_contended = set(group_ids), False
    while unfinished and time.monotonic() < deadline:
        settlement = settle(unfinished, deadline)
        unfinished = settlement.unfinished
        is_contended |= bool(settlement.contended)
        settlement.raise_if_refused()
    return not (unfinished or is_contended)


def settle_on_commit(group_ids: Iterable[int]) -> None:
    database.on_commit(partial(_settle_or_wake, set(group_ids)))


def _settle_or_wake(group_ids: set[int]) -> None:
    with database.after_the_fact("Left a group for the workers to settle"):
        if settle_fully(group_ids, CALLER_SECONDS):
            return
    wake(Topic.MAINTENANCE)
