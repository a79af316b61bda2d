"""Bounded looks at the keys, for those who watch them."""

from collections.abc import Iterator
from itertools import count, starmap
from typing import NamedTuple, cast

from django_jobgroups.claiming import lanes
from django_jobgroups.db import database
from django_jobgroups.db.local_settings import INDEXES_ONLY
from django_jobgroups.db.sql import NOW, loadable
from django_jobgroups.job.eligibility import further_limits_of, oldest_of_key
from django_jobgroups.limits import heads
from django_jobgroups.limits.limit import Scope

PAGE_SIZE = 1000
PAGES = 5
JOBS_LOOKED_AT = 10_000

WAITS = "state IN ('ready', 'held', 'scheduled')"
RUNS = "state = 'running'"
ALL = "jobgroups_job AS job"
SAMPLE = f"{ALL} TABLESAMPLE SYSTEM (100 * %(share)s::float) REPEATABLE (0)"
SAMPLE_WEIGHT = "(1 / %(share)s::float)"
FIRST_DUE_AT = f"least(due_at, CASE WHEN oldest.{WAITS} THEN oldest.run_after END)"


def _by_key(jobs: str, condition: str, key: str, own: str, weight: str) -> str:
    """A query for how many of some jobs run or wait with each key, and under which numbers."""
    return f"""
        SELECT {key} COLLATE "C", count(*) FILTER (WHERE state = 'running'),
               count(*) FILTER (WHERE {WAITS}) * {weight}, min(run_after) FILTER (WHERE {WAITS}),
               max({own}concurrency), max({own}rate)
        FROM {jobs} WHERE {condition} AND coalesce({key} = %(key)s, true) GROUP BY 1
    """


def _busiest(waiting_with_first_key: str) -> str:
    """The running jobs are all read, as a sample of a large table would miss most of them."""
    further, has_further = further_limits_of("job"), "further_limits IS NOT NULL"
    parts = [
        waiting_with_first_key,
        _by_key(f"{SAMPLE}, {further}", f"{has_further} AND {WAITS}", "key", "", SAMPLE_WEIGHT),
        _by_key(ALL, f"{RUNS} AND limit_key IS NOT NULL", "limit_key", "limit_", "0"),
        _by_key(f"{ALL}, {further}", f"{RUNS} AND {has_further}", "key", "", "0"),
    ]
    return f"""
        WITH counted AS (
            SELECT key, sum(running)::bigint AS running, round(sum(waiting))::bigint AS waiting,
                   min(due_at) AS due_at, max(concurrency) AS concurrency, max(rate) AS rate
            FROM ({" UNION ALL ".join(parts)})
                 AS part (key, running, waiting, due_at, concurrency, rate)
            GROUP BY key ORDER BY sum(running + waiting) DESC, key LIMIT %(limit)s
        )
        SELECT key, running, waiting,
               nullif(greatest(0, date_part('epoch', {NOW} - {loadable(FIRST_DUE_AT)})), 0),
               CASE WHEN oldest.limit_ordered THEN oldest.id END, oldest.name, oldest.state,
               coalesce(override.concurrency, limit_concurrency, counted.concurrency),
               coalesce(override.rate, limit_rate, counted.rate)
        FROM counted LEFT JOIN LATERAL (
            SELECT * FROM jobgroups_job WHERE id = {oldest_of_key("counted.key")} LIMIT 1
        ) AS oldest ON true
        LEFT JOIN jobgroups_override AS override ON scope = '{Scope.KEY}' AND target = key
        ORDER BY running + waiting DESC, key
    """


BUSIEST = _busiest(
    _by_key(SAMPLE, f"limit_key IS NOT NULL AND {WAITS}", "limit_key", "limit_", SAMPLE_WEIGHT)
)
OF_ONE_KEY = _busiest(_by_key(ALL, f"limit_key = %(key)s AND {WAITS}", "limit_key", "limit_", "1"))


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


def busiest(limit: int, share: float, only: str | None = None) -> list[KeyLoad]:
    """The keys with the most jobs. Waiting ones are estimated from this share of the table."""
    sql = OF_ONE_KEY if only else BUSIEST
    rows = database.execute(sql, INDEXES_ONLY, share=share, limit=limit, key=only)
    return list(starmap(KeyLoad, rows))


def oldest_of(key: str) -> int | None:
    [(job_id,)] = database.execute(f"SELECT {oldest_of_key('%(key)s')}", INDEXES_ONLY, key=key)
    return cast("int | None", job_id)


def startable(*, exact: bool, until_found: bool) -> Iterator[heads.Startable]:
    """The jobs that their keys and groups would let start at once, by queue.

    It looks at a few pages of each track's lanes or, ``until_found``, for as long as none has any.
    """
    found = lanes.survey_pages(None, PAGE_SIZE, quarantined=False, settings=INDEXES_ONLY).lanes
    for track in {lane.track for lane in found if lane.id}:
        page, has_found = [lane for lane in found if lane.track == track], not until_found
        for number in count(1):
            gated = [lane for lane in page if lane.has_gates]
            at_most = 10**9 if exact else JOBS_LOOKED_AT // max(len(gated), PAGES)
            counts = heads.count_startable(gated, at_most) if gated else []
            has_found |= bool(counts)
            has_more = len(page) >= PAGE_SIZE
            if has_more and not exact and has_found and number >= PAGES:
                yield heads.Startable(track.queue, True, 0, 0, is_cut_short=True)
                has_more = False
            yield from counts
            if not has_more:
                break
            bounds = page[-1], lanes.last_ids()[track.kind], PAGE_SIZE
            page = lanes.page(track, *bounds, quarantined=False, settings=INDEXES_ONLY)
