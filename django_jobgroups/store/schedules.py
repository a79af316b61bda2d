"""How far each schedule entry has fired. Its row's lock picks one worker for each slot."""

from datetime import UTC, datetime

from django_jobgroups.store import database
from django_jobgroups.store.database import NOW

# Through the epoch, because Django's connections return naive times when USE_TZ is off.
CLOCK = f"SELECT extract(epoch FROM {NOW})::float"

# NOT EXISTS keeps the insert from waiting for a worker that is firing the entry.
LOCK = f"""
    INSERT INTO jobgroups_schedule (name, rule, fired_until)
    SELECT %(name)s, %(rule)s, {NOW}
    WHERE NOT EXISTS (SELECT FROM jobgroups_schedule WHERE name = %(name)s)
    ON CONFLICT DO NOTHING;
    SELECT rule, extract(epoch FROM fired_until)::float FROM jobgroups_schedule
    WHERE name = %(name)s FOR UPDATE SKIP LOCKED
"""

ADVANCE = """
    UPDATE jobgroups_schedule SET rule = %(rule)s, fired_until = greatest(fired_until, %(until)s)
    WHERE name = %(name)s
"""


def now() -> datetime:
    [(epoch,)] = database.execute(CLOCK)
    return datetime.fromtimestamp(epoch, UTC)


def lock(name: str, rule: str) -> tuple[str, datetime] | None:
    """The entry's stored rule and how far it has fired; None if another worker has the lock."""
    for stored_rule, epoch in database.execute(LOCK, name=name, rule=rule):
        return stored_rule, datetime.fromtimestamp(epoch, UTC)
    return None


def advance(name: str, rule: str, until: datetime) -> None:
    database.execute(ADVANCE, name=name, rule=rule, until=until)
