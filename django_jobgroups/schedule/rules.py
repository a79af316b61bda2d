"""Whose times count, when workers disagree about an entry in the settings.

They do during a deploy, and if the settings draw a time at random. The worker that was started last
sets the rule, and the others follow that for as long as it lives.
"""

from typing import NamedTuple

from django_jobgroups.db import database
from django_jobgroups.db.sql import NOW

_SUPERVISOR = "host || ':' || pid"

TAKE_OVER = f"""
    UPDATE jobgroups_schedule SET rule_rank = %(rank)s,
           rule_set_by = (SELECT {_SUPERVISOR} FROM jobgroups_worker WHERE id = %(worker_id)s)
    WHERE name = %(name)s AND (
        rule_rank < %(rank)s OR NOT EXISTS (
            SELECT FROM jobgroups_worker WHERE {_SUPERVISOR} = rule_set_by AND expires_at >= {NOW}
        )
    )
    RETURNING 1
"""


class Contender(NamedTuple):
    """A worker process. It has its supervisor's rank, so a new child changes no rule."""

    worker_id: int | None = None
    rank: int | None = None  # Higher for a supervisor that was started later.

    def takes_over(self, name: str) -> bool:
        """Whether the entry's row, which the transaction has locked, is to get this one's rule."""
        return bool(database.execute(TAKE_OVER, name=name, **self._asdict()))
