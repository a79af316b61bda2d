"""Bounded looks at the keys, for those who watch them."""

from collections.abc import Iterator
from itertools import count, starmap
from typing import NamedTuple, cast

from django_jobgroups.claiming import surveys
from django_jobgroups.claiming.lanes import Lane, TrackKey
from django_jobgroups.conf import conf
from django_jobgroups.db import database
from django_jobgroups.db.local_settings import INDEXES_ONLY
from django_jobgroups.db.sql import NOW, loadable
from django_jobgroups.groups.members import FIRST_TO_RUN
from django_jobgroups.job.eligibility import further_limits_of, oldest_of_key
from django_jobgroups.limits import heads
from django_jobgroups.limits.limit import Scope

PAGE_SIZE = 1000
PAGES = 5
JOBS_LOOKED_AT = 10_000

FAILURES_LOOKED_AT = 20_000
COUNTED_BEHIND_A_FAILURE = 1000

QUEUE_OVERRIDES = f"SELECT target, rate FROM jobgroups_override WHERE scope = '{Scope.QUEUE}'"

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
               max({own}concurrency), max({own}rate), min(id)
        FROM {jobs} WHERE {condition} AND coalesce({key} = %(key)s, true) GROUP BY 1
    """


_OF_FAILURES_KEY = "FROM jobgroups_job WHERE limit_key BETWEEN failure.key AND failure.key"
_IN_ORDER = "ORDER BY limit_key, id + 0"

# The keys whose order a failed job holds up. A sample would miss those with few jobs.
_HELD_BY_FAILURES = f"""
    SELECT key, (SELECT count(*) FROM (
        SELECT {_OF_FAILURES_KEY} AND ({WAITS}) IS TRUE {_IN_ORDER} LIMIT {COUNTED_BEHIND_A_FAILURE}
    ) AS behind) AS at_least
    FROM (
        SELECT key FROM (
            SELECT id, limit_key FROM jobgroups_job WHERE state = 'failed'
            ORDER BY group_id, {FIRST_TO_RUN} LIMIT {FAILURES_LOOKED_AT}
        ) AS failure (failure_id, key)
        WHERE CASE WHEN key = coalesce(%(key)s, key) THEN (
            SELECT bool_or(limit_ordered) FROM (
                SELECT limit_ordered {_OF_FAILURES_KEY} {_IN_ORDER} LIMIT 2
            ) AS first_two
        ) AND failure_id = {oldest_of_key("failure.key")} END
        LIMIT %(limit)s
    ) AS failure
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
        WITH summed AS (
            SELECT key, sum(running)::bigint AS running, round(sum(waiting))::bigint AS waiting,
                   min(due_at) AS due_at, max(concurrency) AS concurrency, max(rate) AS rate,
                   min(example_id) AS example_id
            FROM ({" UNION ALL ".join(parts)})
                 AS part (key, running, waiting, due_at, concurrency, rate, example_id)
            GROUP BY key
        ),
        counted AS (
            SELECT key, coalesce(running, 0) AS running, greatest(waiting, at_least) AS waiting,
                   due_at, concurrency, rate, example_id, at_least IS NOT NULL AS is_held
            FROM summed FULL JOIN ({_HELD_BY_FAILURES}) AS held USING (key)
            ORDER BY is_held DESC, coalesce(running, 0) + greatest(waiting, at_least) DESC, key
            LIMIT %(limit)s
        )
        SELECT key, running, waiting,
               nullif(greatest(0, date_part('epoch', {NOW} - {loadable(FIRST_DUE_AT)})), 0),
               CASE WHEN oldest.limit_ordered OR is_held THEN oldest.id END,
               oldest.name, oldest.state,
               coalesce(override.concurrency, limit_concurrency, counted.concurrency),
               coalesce(override.rate, limit_rate, counted.rate), coalesce(oldest.id, example_id)
        FROM counted LEFT JOIN LATERAL (
            SELECT * FROM jobgroups_job WHERE id = {oldest_of_key("counted.key")} LIMIT 1
        ) AS oldest ON true
        LEFT JOIN jobgroups_override AS override ON scope = '{Scope.KEY}' AND target = key
        ORDER BY is_held DESC, running + waiting DESC, key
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
    # The oldest job, if it is ordered or holds up one that is.
    holder_id: int | None
    holder_name: str
    holder_state: str
    # As overridden, or as the oldest job has them.
    concurrency: int | None
    rate: str | None
    example_id: int


def busiest(limit: int, share: float, only: str | None = None) -> list[KeyLoad]:
    """The keys that failures hold, then those with the most jobs in this share of the table."""
    sql = OF_ONE_KEY if only else BUSIEST
    rows = database.execute(sql, INDEXES_ONLY, share=share, limit=limit, key=only)
    return list(starmap(KeyLoad, rows))


def oldest_of(key: str) -> int | None:
    [(job_id,)] = database.execute(f"SELECT {oldest_of_key('%(key)s')}", INDEXES_ONLY, key=key)
    return cast("int | None", job_id)


def queue_rates() -> dict[str, str]:
    """Each limited queue's rate, as overridden."""
    return {**conf().rate_limits, **dict(database.execute(QUEUE_OVERRIDES, INDEXES_ONLY))}


def startable(*, exact: bool, until_found: bool) -> Iterator[heads.Startable]:
    """The jobs that their gates would let start at once, by queue.

    It looks at a few pages of each track's lanes or, ``until_found``, for as long as none has any.
    The tracks are counted together, since they can share a gate.
    """
    pages: dict[TrackKey, list[Lane]] = {}
    for lane in surveys.survey_pages(
        None, PAGE_SIZE, quarantined=False, settings=INDEXES_ONLY
    ).lanes:
        pages.setdefault(lane.track, []).append(lane)
    rates, served_queues = queue_rates(), set[str]()
    while pages:
        found: list[Lane] = []
        for _ in count() if exact else range(PAGES):
            found += [lane for page in pages.values() for lane in page]
            if not (pages := _following(pages)):
                break
        for lane in found:
            lane.queue_rate = rates.get(lane.queue)
        gated = [lane for lane in found if lane.has_gates]
        at_most = 10**9 if exact else JOBS_LOOKED_AT // min(max(len(gated), PAGES), PAGE_SIZE)
        for counted in heads.count_startable(gated, at_most) if gated else ():
            served_queues.add(counted.queue)
            yield counted
        for track in [track for track in pages if track.queue in served_queues or not until_found]:
            del pages[track]
            yield heads.Startable(track.queue, True, 0, 0, is_cut_short=True)


def _following(pages: dict[TrackKey, list[Lane]]) -> dict[TrackKey, list[Lane]]:
    following = {}
    for track, page in pages.items():
        if len(page) >= PAGE_SIZE:
            bounds = page[-1], surveys.last_ids()[track.kind], PAGE_SIZE
            if found := surveys.page(track, *bounds, quarantined=False, settings=INDEXES_ONLY):
                following[track] = found
    return following
