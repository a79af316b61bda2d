"""The work that does not show as a due job until a worker has done its chores.

While no worker is up, ``stats()`` counts it, or an autoscaler would never start the first.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from django_jobgroups.db import database
from django_jobgroups.db.local_settings import INDEXES_ONLY
from django_jobgroups.db.sql import NOW, array, loadable
from django_jobgroups.groups import ledger, members, nesting, settling
from django_jobgroups.groups.conditions import ancestors_of, is_overdue
from django_jobgroups.job import registry
from django_jobgroups.job.eligibility import oldest_of_key
from django_jobgroups.schedule.entries import Entry, settings_by_name

LOOKED_AT = 1000

# Beside the groups that have a step to take.
ABOUT_TO_CHANGE = f"""
    SELECT id FROM jobgroups_group AS g WHERE {nesting.THESE} AND state = 'active' AND CASE
        WHEN waiting THEN (
            SELECT bool_and((
                SELECT finished_at IS NOT NULL FROM jobgroups_group WHERE id = earlier_id
            ))
            FROM jobgroups_stage WHERE later_id = g.id
        ) ELSE failure_policy = 'cancel' AND {nesting.HAS_FAILURES} END
    UNION ALL (
        SELECT id FROM jobgroups_group AS g
        WHERE state = 'active' AND cancel_at <= {NOW} ORDER BY cancel_at LIMIT {LOOKED_AT}
    )
"""

# What may follow: a callback job or a held member, of theirs, an ancestor's or a later stage's.
FOLLOWING = f"""
    WITH RECURSIVE affected (id) AS (
        SELECT unnest(%(ids)s::bigint[])
        UNION
        SELECT next.* FROM affected, LATERAL (
            SELECT unnest({ancestors_of("g")}) FROM jobgroups_group AS g WHERE id = affected.id
            UNION ALL SELECT later_id FROM jobgroups_stage WHERE earlier_id = affected.id
            UNION ALL (
                SELECT id FROM jobgroups_group WHERE parent_id = affected.id AND state = 'active'
                LIMIT 1
            )
            OFFSET 0
        ) AS next
    )
    SELECT DISTINCT ON (queue) queue, date_part(
        'epoch', {NOW} - CASE WHEN {is_overdue("g")} THEN cancel_at ELSE created_at END
    )
    FROM (SELECT id FROM affected LIMIT {LOOKED_AT}) AS affected, LATERAL (
        SELECT * FROM jobgroups_group WHERE id = affected.id OFFSET 0
    ) AS g, LATERAL (
        (SELECT queue::text {members.in_state("held", "g.id")} LIMIT 1)
        UNION ALL SELECT queue FROM jobgroups_callback WHERE group_id = g.id
        LIMIT 1
    ) AS job
"""

BEHIND_EXPIRED = f"""
    SELECT follower.queue, date_part('epoch', {NOW} - {loadable("job.expires_at")}) FROM (
        SELECT id, limit_key, expires_at FROM jobgroups_job
        WHERE expires_at <= {NOW} AND state <> 'running' ORDER BY expires_at LIMIT {LOOKED_AT}
    ) AS job, LATERAL (
        SELECT queue FROM jobgroups_job
        WHERE limit_key BETWEEN job.limit_key AND job.limit_key AND id + 0 > job.id
        ORDER BY limit_key, id + 0 LIMIT 1
    ) AS follower
    WHERE job.limit_key IS NOT NULL AND job.id = {oldest_of_key("job.limit_key")}
"""

STORED_SCHEDULES = f"""
    SELECT job, queue, date_part('epoch', {NOW} - {loadable("due_at")})
    FROM jobgroups_stored_schedule
    WHERE enabled AND due_at <= {NOW} ORDER BY due_at LIMIT {LOOKED_AT}
"""

SETTINGS_SCHEDULES = f"""
    SELECT name, date_part('epoch', {loadable("fired_until")}), date_part('epoch', {NOW})
    FROM jobgroups_schedule WHERE enabled
"""


def work() -> Iterator[tuple[str, float]]:
    """Queues in which a new worker would bring a job about, each with how long that has waited."""
    yield from _after_settling()
    yield from database.execute(BEHIND_EXPIRED, INDEXES_ONLY)
    for name, queue, age in database.execute(STORED_SCHEDULES, INDEXES_ONLY):
        yield queue or _usual_queue(name), age
    yield from _of_settings_schedules()


def _after_settling() -> list[database.Row]:
    unsettled = ledger.unsettled(limit=LOOKED_AT)
    steps = settling.next_steps(unsettled, INDEXES_ONLY)
    ids = [step.group_id for step in steps if step.action not in (None, "hold")]
    ids += [pk for (pk,) in database.execute(ABOUT_TO_CHANGE, INDEXES_ONLY, ids=array(unsettled))]
    return database.execute(FOLLOWING, INDEXES_ONLY, ids=array(ids)) if ids else []


def _of_settings_schedules() -> Iterator[tuple[str, float]]:
    named = settings_by_name()
    for name, *times in database.execute(SETTINGS_SCHEDULES, INDEXES_ONLY) if named else ():
        with suppress(KeyError, TypeError, ValueError):  # It was removed, or a check reports it.
            entry = Entry(name, named[name])
            fired_until, now = (datetime.fromtimestamp(time, UTC) for time in times)
            if (due_at := entry.times.next_after(fired_until)) <= now:
                queue = entry.options["queue"] or _usual_queue(entry.job_name)
                yield queue, (now - due_at).total_seconds()


def _usual_queue(job_name: str) -> str:
    definition = registry.find(job_name)
    return definition.options.queue if definition else "default"
