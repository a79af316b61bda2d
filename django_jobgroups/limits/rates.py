"""Token buckets, for the rates of keys and of queues alike.

A bucket stays under its rate's count, plus 10%, in any window. Its row says how many tokens were
spent and not yet made up for at one moment, so a full bucket needs no row, and a change of the rate
needs no rewriting.
"""

from typing import NamedTuple

from django_jobgroups.db.sql import NOW
from django_jobgroups.db.sweeps import Sweep
from django_jobgroups.utils.validation import MAX_LABEL_LENGTH

# The 3% leave room for the varying time between a claim and its start.
SHARE_OF_RATE = 0.97
SHARE_AT_ONCE = 0.1

DROP_FULL_BUCKETS = Sweep(
    purpose="delete the bucket",
    table="jobgroups_key_bucket",
    condition=f"until <= {NOW}",
    order="until",
    key="key",
)


class Bucket(NamedTuple):
    tokens: float
    capacity: float
    per_second: float

    def seconds_to_wait(self, spent: int = 0) -> float:
        """The time until there is a token or, if that is brief, until there are several."""
        if (tokens := self.tokens - spent) >= 1:
            return 0
        return (max(1, min(self.capacity / 2, 0.05 * self.per_second)) - tokens) / self.per_second


def key_of_queue(queue: str) -> str:
    """SQL for the key of a queue's bucket. It is padded to be longer than any limit's key."""
    return f"rpad({queue}, {MAX_LABEL_LENGTH + 1})"


def bucket(key: str, rate: str) -> str:
    """A query for the ``Bucket`` of a key, and for ``read_at``. It has no row for a NULL rate."""
    return f"""
        SELECT capacity - coalesce((
                   SELECT greatest(0, least(spent, capacity)
                          - per_second * greatest(0, date_part('epoch', read_at - spent_at)))
                   FROM jobgroups_key_bucket WHERE key = {key}
               ), 0) AS tokens, capacity, per_second, read_at
        FROM (
            SELECT greatest(1, {SHARE_AT_ONCE} * count) AS capacity, clock_timestamp() AS read_at,
                   {SHARE_OF_RATE} * count / CASE right({rate}, 1)
                       WHEN 's' THEN 1 WHEN 'm' THEN 60 WHEN 'h' THEN 3600 WHEN 'd' THEN 86400
                   END AS per_second
            FROM (SELECT split_part({rate}, '/', 1)::float) AS written (count)
            WHERE {rate} IS NOT NULL
        ) AS numbers
    """


def spending(starts: str) -> str:
    """SQL that takes a token for each row of a query, which has a key and its ``bucket()``."""
    return f"""
        INSERT INTO jobgroups_key_bucket (key, spent, spent_at, until)
        SELECT key, spent, spent_at, spent_at + spent / per_second * interval '1 second' FROM (
            SELECT key, max(capacity - tokens) + count(*) AS spent, min(read_at) AS spent_at,
                   min(per_second) AS per_second
            FROM ({starts}) AS start (key, tokens, capacity, per_second, read_at)
            WHERE tokens IS NOT NULL GROUP BY key
        ) AS total
        ON CONFLICT (key) DO UPDATE
        SET (spent, spent_at, until) = (excluded.spent, excluded.spent_at, excluded.until)
    """
