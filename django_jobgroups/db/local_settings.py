"""The server's settings that a statement or a transaction of the library's runs under.

They last no longer than that, so they are safe behind a pooler and in a caller's transaction.
"""

from collections.abc import Mapping

from django_jobgroups.conf import conf
from django_jobgroups.db.sql import Query, as_json

LocalSettings = Mapping[str, str]

# The database refuses the work of a release whose format is lower than its migrations'.
FORMAT = 3

LOCK_TIMEOUT_SECONDS = 0.25

NO_JIT: LocalSettings = {"jit": "off"}

# A queue's statistics are always stale, so leave the planner nothing but the intended index.
# The penalties would otherwise switch JIT on.
INDEXES_ONLY: LocalSettings = {
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_sort": "off",
    "enable_incremental_sort": "off",
    **NO_JIT,
    # With the above and no format, the database would take the statement for an older release's.
    "jobgroups.format": str(FORMAT),
}

APPLY = (
    "SELECT key, current_setting(key, true), set_config(key, value, true) FROM json_each_text(%s)"
)


def bounded(planning: LocalSettings = INDEXES_ONLY) -> LocalSettings:
    """The settings for a worker's own statements and for settling, which may not wait long."""
    return {
        **planning,
        "plan_cache_mode": "force_generic_plan",
        "lock_timeout": duration(LOCK_TIMEOUT_SECONDS),
        # The server gives up first, so that a statement does not run on once the worker has.
        "statement_timeout": duration(0.9 * answer_seconds()),
    }


def durable() -> LocalSettings:
    """Whatever the server's default, a crash must not forget that a job may have started."""
    return {**bounded(), "synchronous_commit": "on"}


def answer_seconds() -> float:
    """How long a worker waits for the database to answer."""
    return max(2, conf().worker_timeout.total_seconds() / 3)


def duration(seconds: float) -> str:
    """The value of a timeout, which the server keeps as 32 bits of milliseconds."""
    return str(min(max(1, round(1000 * seconds)), 2**31 - 1))


def applying(settings: Mapping[str, str | None]) -> Query:
    """The query that applies the settings. Its rows say what each was before."""
    return Query(APPLY, [as_json(settings)])


def restoring(rows_of_applying: list[tuple[str, ...]]) -> Query:
    return applying({name: earlier for name, earlier, _ in rows_of_applying})
