"""Who settles groups, and for how long: a caller for a moment, and workers until none is left."""

import time
from collections.abc import Callable, Iterable
from functools import partial

from django import db
from django.apps import apps

from django_jobgroups.claiming.wakeups import Topic, wake
from django_jobgroups.db import database
from django_jobgroups.db.refusals import Isolator, may_be_one_rows_fault
from django_jobgroups.db.sql import array
from django_jobgroups.db.sweeps import Sweeper
from django_jobgroups.groups import ledger, members, settling
from django_jobgroups.groups.admission import being_opened
from django_jobgroups.groups.settling import (
    GROUPS_AT_ONCE,
    NONE_REFUSED,
    Refused,
    Settlement,
    settle_batch,
)
from django_jobgroups.job import eager

# How long block(), cancel() and the like go on settling before they leave the rest to workers.
CALLER_SECONDS = 0.2

GROUPS_IN_ROUND = 2000
FIRST_RETRY_SECONDS = 0.001
NEVER = float("inf")


def settle(
    group_ids: Iterable[int], deadline: float = float("inf"), refused: Refused = NONE_REFUSED
) -> Settlement:
    """Settle each group once. Those that are not reached by the deadline count as unfinished."""
    ids, total = sorted(set(group_ids).difference(list(being_opened))), Settlement()
    for start in range(0, len(ids), GROUPS_AT_ONCE):
        if time.monotonic() > deadline:
            total.unfinished.update(ids[start:])
            break
        try:
            settlement = settle_batch(batch := ids[start : start + GROUPS_AT_ONCE], refused)
        except db.Error as error:
            if not may_be_one_rows_fault(error):
                raise
            total.refused.append((batch, error))
            continue
        total.released |= settlement.released
        total.unfinished |= settlement.unfinished
        total.contended |= settlement.contended
        for row in settlement.ended:
            # The model is looked up, since its own methods settle.
            apps.get_model("django_jobgroups", "JobGroup").from_row(row)._announce_end()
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
    eager.note_news()


def _settle_or_wake(group_ids: set[int]) -> None:
    with database.after_the_fact("Left a group for the workers to settle"):
        if settle_fully(group_ids, CALLER_SECONDS):
            return
    wake(Topic.MAINTENANCE)


class Settler:
    def __init__(self, on_new_jobs: Callable[[], None]) -> None:
        self.is_contended = False
        self._on_new_jobs = on_new_jobs
        self._retry_in = FIRST_RETRY_SECONDS
        self._settled_up_to = 0
        self._isolator = Isolator[int]("settle group")
        self._held = Isolator[int]("release job")
        self._sweeper = Sweeper()

    def settle_page(self) -> float:
        """Settle the next page of groups. Only a whole lap says whether more is to do."""
        group_ids = ledger.unsettled(self._settled_up_to, GROUPS_IN_ROUND)
        settlement = self._settle(set(group_ids) - self._isolator.excluded())
        for batch, _ in settlement.refused:
            self._isolator.suspect(batch)
        is_whole_lap = not self._settled_up_to and len(group_ids) < GROUPS_IN_ROUND
        self._settled_up_to = group_ids[-1] if len(group_ids) == GROUPS_IN_ROUND else 0
        self.is_contended = bool(settlement.contended) and not self._held.set_aside
        waiting = len(settlement.contended) + len(self._isolator.set_aside)
        is_going_well = waiting < len(group_ids)
        if settlement.unfinished or self._settled_up_to or (is_going_well and not is_whole_lap):
            return 0
        if not settlement.contended and is_whole_lap:
            self._retry_in = FIRST_RETRY_SECONDS
            return NEVER
        # Another worker lets go within moments; an application's transaction may take hours.
        self._retry_in = min(2 * self._retry_in, 60)
        return self._retry_in

    def settle_refused(self) -> float:
        """Find the groups that have spoiled a batch, and the members that are to blame."""
        isolator, settled = self._isolator, []

        def try_to_settle(group_ids: list[int]) -> None:
            self._settle(set(group_ids)).raise_if_refused()
            settled.extend(group_ids)

        for group_id, _ in isolator.search(try_to_settle):
            # What cancels the group may have been rolled back with the discarding that followed.
            with database.after_the_fact(f"Could not look at group {group_id}"):
                settling.follow_others(group_id)
                self._held.suspect(members.next_held(group_id))
        known = set(self._held.set_aside)
        if any(job_id not in known for job_id, _ in self._held.search(members.try_releasing)):
            isolator.retry_soon()
            return 0
        if isolator.set_aside:
            swept = self._sweeper.sweep_chunk(members.DISCARD_SINGLY, ids=array(isolator.set_aside))
            if swept.count and not swept.has_more:
                isolator.retry_soon()
            if swept.count or swept.has_more:
                return 0
        return 0 if settled or isolator.is_searching() or self._held.is_searching() else NEVER

    def _settle(self, group_ids: set[int]) -> settling.Settlement:
        settlement = settle(
            group_ids, refused=Refused(self._held.set_aside, self._isolator.set_aside)
        )
        if settlement.released:
            self._on_new_jobs()
        return settlement
