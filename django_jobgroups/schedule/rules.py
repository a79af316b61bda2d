"""Whose times count, when workers disagree about an entry in the settings.

They do during a deploy, and if the settings draw a time at random. The worker that was started last
sets the rule, and the others follow that for as long as it lives.
"""

import time
from typing import NamedTuple

from django_jobgroups.db import database
from django_jobgroups.db.sql import NOW

_SUPERVISOR = "host || ':' || pid"

TAKE_OVER = f"""
    UPDATE jobgroups_schedule SET rule_set_at = {NOW},
           rule_set_by = (SELECT {_SUPERVISOR} FROM jobgroups_worker WHERE id = %(worker_id)s)
    WHERE name = %(name)s AND (
        rule_set_at < {NOW} - %(age)s::float * interval '1 second' OR NOT EXISTS (
            SELECT FROM jobgroups_worker WHERE {_SUPERVISOR} = rule_set_by AND expires_at >= {NOW}
        )
    )
    RETURNING 1
"""


class Contender(NamedTuple):
    """A worker process. It counts from its supervisor's start, so a new child changes no rule."""

    worker_id: int | None
    started_at: float  # By the monotonic clock.

    def takes_over(self, name: str) -> bool:
        """Whether the entry's row, which the transaction has locked, is to get this one's rule."""
        age = time.monotonic() - self.started_at
        return bool(database.execute(TAKE_OVER, name=name, worker_id=self.worker_id, age=age))
