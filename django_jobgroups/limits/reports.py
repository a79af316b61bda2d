"""Bounded looks at the keys, for those who watch them."""

from collections.abc import Iterator
from itertools import starmap
from typing import NamedTuple

from django_jobgroups.claiming import lanes
from django_jobgroups.claiming.lanes import Lane, LaneKind
from django_jobgroups.db import database
from django_jobgroups.db.local_settings import INDEXES_ONLY
from django_jobgroups.db.sql import NOW, loadable
from django_jobgroups.job.eligibility import oldest_of_key
from django_jobgroups.limits import keys
from django_jobgroups.limits.limit import Scope

PAGE_SIZE = 1000
PAGES = 5
JOBS_LOOKED_AT = 10_000

WAITS = "state IN ('ready', 'held', 'scheduled')"
FIRST_DUE_AT = f"least(due_at, CASE WHEN oldest.{WAITS} THEN oldest.run_after END)"

# The running jobs are all read, as a sample of a large table would miss most of them.
BUSIEST = f"""
    WITH counted AS (
        SELECT key, sum(running)::bigint AS running, round(sum(waiting))::bigint AS waiting,
               min(due_at) AS due_at
        FROM (
            SELECT limit_key, 0, count(*) / %(share)s::float, min(run_after)
            FROM {{jobs}} AND {WAITS} GROUP BY 1
            UNION ALL
            SELECT limit_key, 1, 0, NULL FROM jobgroups_job
            WHERE state = 'running' AND {{keys}}
        ) AS part (key, running, waiting, due_at)
        GROUP BY key ORDER BY sum(running + waiting) DESC, key LIMIT %(limit)s
    )
    SELECT key, running, waiting,
           nullif(greatest(0, date_part('epoch', {NOW} - {loadable(FIRST_DUE_AT)})), 0),
           CASE WHEN oldest.limit_ordered THEN oldest.id END, oldest.name, oldest.state,
           coalesce(override.concurrency, limit_concurrency), coalesce(override.rate, limit_rate)
    FROM counted LEFT JOIN LATERAL (
        SELECT * FROM jobgroups_job WHERE id = {oldest_of_key("counted.key")} LIMIT 1
    ) AS oldest ON true
    LEFT JOIN jobgroups_override AS override ON scope = '{Scope.KEY}' AND target = key
    ORDER BY running + waiting DESC, key
"""

SAMPLE = """
    jobgroups_job TABLESAMPLE SYSTEM (100 * %(share)s::float) REPEATABLE (0)
    WHERE limit_key IS NOT NULL
"""
OF_ONE_KEY = "jobgroups_job WHERE limit_key = %(key)s"


class KeyLoad(NamedTuple):
    key: str
    running: int
    waiting: int
    oldest_wait: float | None
    # The oldest job, if it is ordered.
    holder_id: int | None
    holder_name: str
    holder_state: str
    # As overridden, or as the oldest job has them.
    concurrency: int | None
    rate: str | None


def busiest(limit: int, share: float) -> list[KeyLoad]:
    """The keys with the most jobs. Waiting ones are estimated from this share of the table."""
    sql = BUSIEST.format(jobs=SAMPLE, keys="limit_key IS NOT NULL")
    return list(starmap(KeyLoad, database.execute(sql, INDEXES_ONLY, share=share, limit=limit)))


def load_of(key: str) -> list[KeyLoad]:
    sql = BUSIEST.format(jobs=OF_ONE_KEY, keys="limit_key = %(key)s")
    return list(starmap(KeyLoad, database.execute(sql, INDEXES_ONLY, share=1, limit=1, key=key)))


def running_and_oldest(key: str) -> tuple[int, int | None]:
    sql = f"SELECT {keys.running_with('%(key)s')}, {oldest_of_key('%(key)s')}"
    [(running, oldest_id)] = database.execute(sql, INDEXES_ONLY, key=key)
    return running, oldest_id


def startable(*, exact: bool) -> Iterator[keys.Startable]:
    """The jobs that their keys would let start at once, by queue."""
    for page, is_last in _pages(exact):
        at_most = 10**9 if exact else JOBS_LOOKED_AT // max(len(page), PAGES)
        for count in keys.count_startable(page, at_most):
            yield count._replace(is_cut_short=count.is_cut_short or not is_last)


def _pages(exact: bool) -> Iterator[tuple[list[Lane], bool]]:
    """The keys' lanes by page, each with whether all of its track's get listed in the end."""
    found = lanes.survey_pages(None, PAGE_SIZE, quarantined=False, settings=INDEXES_ONLY).lanes
    for track in {lane.track for lane in found if lane.key}:
        page, number = [lane for lane in found if lane.track == track], 1
        while len(page) == PAGE_SIZE and (exact or number < PAGES):
            yield page, True
            bounds = page[-1].id, lanes.last_ids()[LaneKind.KEY]
            page = lanes.page(track, *bounds, PAGE_SIZE, quarantined=False, settings=INDEXES_ONLY)
            number += 1
        yield page, len(page) < PAGE_SIZE
