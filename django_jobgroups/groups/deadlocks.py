"""Breaking the circles that stages and ordered keys can form.

A job waits for an older one of its key, which is in a stage that waits for the first. Enqueueing
cannot rule that out without locking keys, and a callback job closes such a circle with nobody to
refuse. So a worker that finds a key held by a waiting stage looks for one. That stage's jobs then
leave their keys' order until it opens.
"""

import random
from collections.abc import Callable

from django_jobgroups.claiming.wakeups import Topic, wake
from django_jobgroups.db import database
from django_jobgroups.db.local_settings import bounded
from django_jobgroups.db.sql import array
from django_jobgroups.groups import members
from django_jobgroups.groups.conditions import ancestors_of, is_below
from django_jobgroups.job.eligibility import oldest_of_key
from django_jobgroups.utils.logs import logger

MAX_SUSPECTS = 10_000
# A look that takes longer than this is followed by a rest, so many times as long as the excess.
LOOK_FOR_SECONDS = 0.01
REST = 50

YIELDS = "Group %d waits for jobs that are ordered behind its own, so those go first."


def _waiting_around(condition: str) -> str:
    """A query for the waiting stages among some groups, named ``own``, and their ancestors."""
    return f"""
        SELECT stage.id FROM jobgroups_group AS own, LATERAL (
            SELECT id FROM jobgroups_group WHERE id = ANY (own.id || {ancestors_of("own")})
               AND (waiting AND state = 'active' AND NOT yields_order) IS TRUE OFFSET 0
        ) AS stage WHERE {condition}
    """


WAITING_STAGES = _waiting_around("own.id = ANY (%(ids)s::bigint[])")

# A member that is not ordered still waits, in its lane, behind one that is.
_HOLDERS_GROUPS = f"""
    SELECT (SELECT group_id FROM jobgroups_job WHERE id = {oldest_of_key("member.limit_key")})
    FROM (
        SELECT limit_key, max(id) AS last_id FROM (
            SELECT limit_key, id {members.in_state("ready", "awaited.id")} OFFSET 0
        ) AS member WHERE limit_key IS NOT NULL GROUP BY 1
    ) AS member
    WHERE (
        SELECT true FROM jobgroups_job
        WHERE limit_key BETWEEN member.limit_key AND member.limit_key AND id + 0 <= last_id
          AND (limit_ordered AND state = 'ready') IS TRUE
        ORDER BY limit_key, id + 0 LIMIT 1
    )
"""

_WAITING_ABOVE = _waiting_around("has_to_end AND own.id = awaited.id")
_WAITING_WITH_HOLDERS = _waiting_around(f"has_to_end AND own.id = ANY (ARRAY ({_HOLDERS_GROUPS}))")

# What a stage waits for: groups that have to end, and stages that have to open.
YIELD_IF_CIRCULAR = f"""
    WITH RECURSIVE awaited (id, has_to_end, is_by_key) AS (
        SELECT %(id)s::bigint, false, false
        UNION
        SELECT next.* FROM awaited, LATERAL (
            SELECT earlier_id, true, false FROM jobgroups_stage WHERE later_id = awaited.id
            UNION ALL
            SELECT *, false, false FROM ({_WAITING_ABOVE}) AS stage
            UNION ALL
            SELECT below.id, true, false FROM jobgroups_group AS top, LATERAL (
                SELECT id FROM jobgroups_group AS below
                WHERE {is_below("below", "top")} AND finished_at IS NULL OFFSET 0
            ) AS below
            WHERE has_to_end AND top.id = awaited.id
            UNION ALL
            SELECT *, false, true FROM ({_WAITING_WITH_HOLDERS}) AS stage
            OFFSET 0
        ) AS next
    )
    UPDATE jobgroups_group SET yields_order = true WHERE id = (
        SELECT id FROM jobgroups_group
        WHERE id = %(id)s AND EXISTS (SELECT FROM awaited WHERE id = %(id)s AND is_by_key)
        FOR NO KEY UPDATE SKIP LOCKED
    )
    RETURNING 1
"""


class DeadlockBreaker:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._group_ids: set[int] = set()
        self._allowed_at = 0.0

    def suspect(self, group_id: int | None) -> None:
        """Note the group of a job that is neither ready nor running, and holds an ordered key."""
        if group_id and len(self._group_ids) < MAX_SUSPECTS:
            self._group_ids.add(group_id)

    def next_look(self) -> float:
        return self._allowed_at if self._group_ids else float("inf")

    def break_any(self) -> bool:
        """Look at the suspects for a moment, in any order. Return whether a circle was broken."""
        if self._clock() < self.next_look():
            return False
        group_ids, self._group_ids = self._group_ids, set()
        stop_at, is_broken = self._clock() + LOOK_FOR_SECONDS, False
        try:
            stages = {*database.execute(WAITING_STAGES, bounded(), ids=array(group_ids))}
            for (stage_id,) in random.sample(sorted(stages), len(stages)):
                if database.execute(YIELD_IF_CIRCULAR, bounded(), id=stage_id):
                    logger.info(YIELDS, stage_id)
                    wake(Topic.CLAIM)
                    stop_at, is_broken = self._clock() + LOOK_FOR_SECONDS, True
                if self._clock() > stop_at:
                    break
        finally:
            self._allowed_at = self._clock() + REST * max(0, self._clock() - stop_at)
        return is_broken
