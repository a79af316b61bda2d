"""Counting jobs in a time that does not grow with the table.

No index covers the queue of every job, since each index slows the workers down. So each part of the
table is counted up to a limit, and a part that is larger is estimated from a sample of pages.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from django_jobgroups.db import database
from django_jobgroups.db.local_settings import INDEXES_ONLY
from django_jobgroups.db.sql import NOW, loadable
from django_jobgroups.groups.members import FIRST_TO_RUN
from django_jobgroups.job.eligibility import IS_DUE, IS_IN_A_LANE, may_start
from django_jobgroups.limits import reports
from django_jobgroups.limits.heads import Startable
from django_jobgroups.limits.limit import Scope

EXACT_UP_TO = 20_000
SAMPLE_PAGES = 4000

MEMBERS_ORDER = f"ORDER BY group_id, {FIRST_TO_RUN}"
COLUMNS = """
    state, queue, name, group_id, run_after, parked, limit_key, further_limits, worker_id,
    num_nonnulls(limit_concurrency, limit_rate, limit_ordered, further_limits) > 0
    OR group_has_limit AS has_numbers
"""

HAS_NO_KEY = f"{IS_IN_A_LANE} AND limit_key IS NULL"

# Skips through the ready index from one queue to the next.
READY_QUEUES = f"""
    ready_queue (quarantined, queue) AS (
        VALUES (false, '' COLLATE "C"), (true, '')
        UNION ALL
        SELECT quarantined, (
            SELECT queue FROM jobgroups_job
            WHERE {HAS_NO_KEY} AND quarantined = ready_queue.quarantined
              AND queue > ready_queue.queue
            ORDER BY queue LIMIT 1
        )
        FROM ready_queue WHERE queue IS NOT NULL
    )
"""


def _first(condition: str, order: str) -> str:
    return f"(SELECT {COLUMNS} FROM jobgroups_job WHERE {condition} {order} LIMIT %(limit)s)"


FIRST_READY = _first(
    f"{HAS_NO_KEY} AND quarantined = ready_queue.quarantined AND queue = ready_queue.queue",
    "ORDER BY priority, coalesce(root_id, group_id, 0)",
)

FIRST_WITH_KEYS = _first(
    f"{IS_IN_A_LANE} AND limit_key IS NOT NULL", "ORDER BY quarantined, queue, priority"
)

FIRST_OF_EACH_PART = f"""
    WITH RECURSIVE {READY_QUEUES}
    SELECT ready.* FROM ready_queue, LATERAL {FIRST_READY} AS ready
    UNION ALL {FIRST_WITH_KEYS}
    UNION ALL {_first("parked AND state = 'ready'", "ORDER BY name, id")}
    UNION ALL {_first(IS_DUE, "ORDER BY run_after")}
    UNION ALL {_first(f"state = 'scheduled' AND run_after > {NOW}", "ORDER BY run_after")}
    UNION ALL {_first("state = 'running'", MEMBERS_ORDER)}
    UNION ALL {_first("state = 'held'", MEMBERS_ORDER)}
    UNION ALL {_first("state = 'failed'", MEMBERS_ORDER)}
"""

# The same pages each time: they stay cached, and an estimate does not jump between two polls.
SAMPLE = f"SELECT {COLUMNS} FROM jobgroups_job TABLESAMPLE SYSTEM (%(percent)s) REPEATABLE (0)"

# Only a worker promotes a due job. It must count as runnable before that, or an autoscaler that
# has stopped the last worker would never start one again.
# So must a job whose worker is gone.
# Jobs with a limit count as held here, and those that could start are counted apart.
TALLY = f"""
    SELECT part, queue, CASE
        WHEN is_orphan THEN 'runnable'
        WHEN part NOT IN ('ready', 'keyed', 'parked', 'due') THEN part
        WHEN part IN ('ready', 'keyed') AND queue = ANY (%(rated)s::text[]) THEN 'held'
        WHEN part IN ('ready', 'keyed') AND (has_numbers OR (
            SELECT true FROM jobgroups_override WHERE scope = '{Scope.KEY}' AND target = limit_key
        )) THEN 'held'
        WHEN {may_start("counted")} THEN 'runnable'
        ELSE 'held' END,
        sum(jobs)::bigint, extract(epoch FROM {NOW} - {loadable("min(oldest)")})::float
    FROM (
        SELECT CASE WHEN {IS_DUE} THEN 'due' WHEN state <> 'ready' THEN state
                    WHEN parked THEN 'parked' WHEN limit_key IS NULL THEN 'ready'
                    ELSE 'keyed' END AS part,
               queue, name, has_numbers,
               CASE WHEN NOT has_numbers OR {IS_DUE} THEN limit_key END AS limit_key,
               CASE WHEN {IS_DUE} THEN group_id END AS group_id, false AS outlasts_cancel,
               CASE WHEN {IS_DUE} OR parked THEN further_limits END AS further_limits,
               state = 'running' AND worker_id IS NOT NULL AND worker_id <> ALL (ARRAY (
                   SELECT id FROM jobgroups_worker WHERE expires_at >= {NOW}
               )) AS is_orphan,
               NULL::timestamptz AS expires_at, count(*) AS jobs, min(run_after) AS oldest
        FROM ({{jobs}}) AS job GROUP BY 1, 2, 3, 4, 5, 6, 8, 9
    ) AS counted
    GROUP BY 1, 2, 3
"""

ERROR_TYPES = f"""
    SELECT error_type FROM (
        (SELECT error_type FROM jobgroups_job WHERE state = 'failed' {MEMBERS_ORDER} LIMIT 2000)
        UNION ALL
        (SELECT error_type FROM jobgroups_job WHERE state = 'scheduled'
         ORDER BY run_after LIMIT 2000)
        UNION ALL
        SELECT error_type FROM jobgroups_job TABLESAMPLE SYSTEM (%(percent)s) REPEATABLE (0)
    ) AS job WHERE error_type <> '' GROUP BY error_type
"""

FIGURES_BY_PART = {
    "keyed": ["held"],
    **{part: ["runnable", "held"] for part in ("due", "parked", "startable")},
}


class Cell(NamedTuple):
    part: str
    queue: str
    figure: str

    @property
    def scan(self) -> tuple[str, str | None]:
        """Which cells share a limit: each queue's ready jobs have their own."""
        return self.part, self.queue if self.part == "ready" else None


class Tally(NamedTuple):
    jobs: int
    oldest_age: float


@dataclass(frozen=True)
class QueueCounts:
    tallies: dict[Cell, Tally]
    estimated_scans: set[tuple[str, str | None]]

    def estimated_figures(self, queue: str) -> set[str]:
        ready = [cell.figure for cell in self.tallies if cell.scan == ("ready", queue)]
        return {
            figure
            for part, only_queue in self.estimated_scans
            if only_queue in (None, queue)
            for figure in {**FIGURES_BY_PART, "ready": ready}.get(part, [part])
        }


def take(*, exact: bool, has_workers: bool) -> QueueCounts:
    counts = _count_parts(exact)
    if any(c.part == "keyed" or (c.part, c.figure) == ("ready", "held") for c in counts.tallies):
        # With no worker, a count of zero would keep an autoscaler from starting one.
        _add_startable(counts, reports.startable(exact=exact, until_found=not has_workers))
    return counts


def _add_startable(counts: QueueCounts, startable: Iterable[Startable]) -> None:
    tallies, nothing = counts.tallies, Tally(0, 0)
    unlimited = Counter[str]()
    for queue, is_limited, jobs, age, is_cut_short, _ids in startable:
        if is_limited:
            for figure, change in (("held", -jobs), ("runnable", jobs)):
                known = tallies.get(cell := Cell("startable", queue, figure), nothing)
                tallies[cell] = Tally(known.jobs + change, max(known.oldest_age, age))
        else:  # A small queue's may have been missed behind a large one's.
            unlimited[queue] += jobs
            known = tallies.get(cell := Cell("keyed", queue, "runnable"), nothing)
            tallies[cell] = Tally(max(known.jobs, unlimited[queue]), max(known.oldest_age, age))
        if is_cut_short if is_limited else ("keyed", None) in counts.estimated_scans:
            counts.estimated_scans.add(("startable", queue))


def _count_parts(exact: bool) -> QueueCounts:
    tallies = _tally(FIRST_OF_EACH_PART, limit=None if exact else EXACT_UP_TO + 1)
    scanned = Counter[tuple[str, str | None]]()
    for cell, tally in tallies.items():
        scanned[cell.scan] += tally.jobs
    cut_short = {scan for scan, jobs in scanned.items() if jobs > EXACT_UP_TO}
    if exact or not cut_short:
        return QueueCounts(tallies, set())

    if (share := share_of_table(SAMPLE_PAGES)) < 1:
        share /= 2  # An estimate needs fewer pages than are worth reading for an exact count.
    for cell, sampled in _tally(SAMPLE, percent=100 * share).items():
        if cell.scan in cut_short:
            seen = tallies.get(cell, sampled)
            tallies[cell] = Tally(
                max(seen.jobs, round(sampled.jobs / share)),
                max(seen.oldest_age, sampled.oldest_age),
            )
    return QueueCounts(tallies, cut_short if share < 1 else set())


def queues_and_names() -> list[tuple[str, str]]:
    """The pairs in use. In a large table, a rare one can be missed."""
    return database.execute(
        f"SELECT queue, name FROM (({FIRST_OF_EACH_PART}) UNION ALL {SAMPLE}) AS job GROUP BY 1, 2",
        INDEXES_ONLY,
        limit=1000,
        percent=100 * share_of_table(500),
    )


def error_types() -> list[str]:
    """The error types of jobs that have raised. In a large table, a rare one can be missed."""
    rows = database.execute(ERROR_TYPES, INDEXES_ONLY, percent=100 * share_of_table(500))
    return [kind for (kind,) in rows]


def live_workers() -> list[dict[str, Any]]:
    return database.execute_named(
        f"""
        SELECT id, host, pid, ARRAY (SELECT jsonb_array_elements_text(queues)) AS queues, threads,
               coalesce(jobs, 0) AS running, started_at, heartbeat_at
        FROM jobgroups_worker LEFT JOIN (
            SELECT worker_id, count(*) AS jobs FROM jobgroups_job
            WHERE state = 'running' GROUP BY worker_id
        ) AS claimed ON worker_id = id
        WHERE expires_at >= {NOW} ORDER BY id
    """,
        INDEXES_ONLY,
    )


def _tally(jobs: str, **parameters: object) -> dict[Cell, Tally]:
    rows = database.execute(
        TALLY.format(jobs=jobs), INDEXES_ONLY, rated=list(reports.queue_rates()), **parameters
    )
    return {Cell(*row[:3]): Tally(*row[3:]) for row in rows}


def share_of_table(pages: int) -> float:
    [(size,)] = database.execute(
        "SELECT pg_relation_size('jobgroups_job') / current_setting('block_size')::integer",
        INDEXES_ONLY,
    )
    return pages / max(pages, int(size))
