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

    def seconds_to_wait(self) -> float:
        """The time until there is a token or, if that is brief, until there are several."""
        if self.tokens >= 1:
            return 0
        wanted = max(1, min(self.capacity / 2, 0.05 * self.per_second))
        return (wanted - self.tokens) / self.per_second


# A gate's row in the table. A queue's name is padded to be longer than any limit's key.
BUCKET_KEY = f"""(
    CASE scope WHEN 'queue' THEN rpad(target, {MAX_LABEL_LENGTH + 1}) ELSE target END
    COLLATE "default"
)"""

# The ``Bucket`` for a ``rate``, of which ``spent`` were missing at ``spent_at``, at ``read_at``.
BUCKET = f"""
    SELECT capacity - greatest(0, least(coalesce(spent, 0), capacity) - per_second
                      * greatest(0, date_part('epoch', read_at - spent_at))) AS tokens,
           capacity, per_second
    FROM (
        SELECT greatest(1, {SHARE_AT_ONCE} * count) AS capacity,
               {SHARE_OF_RATE} * count / coalesce(units, 1) / CASE right(rate, 1)
                   WHEN 's' THEN 1 WHEN 'm' THEN 60 WHEN 'h' THEN 3600 WHEN 'd' THEN 86400
               END AS per_second
        FROM (
            SELECT split_part(rate, '/', 1)::float,
                   nullif(left(split_part(rate, '/', 2), -1), '')::float
        ) AS written (count, units)
        WHERE rate IS NOT NULL OFFSET 0
    ) AS numbers
"""


def spending(starts: str) -> str:
    """SQL that takes a token for each row of a ``FROM`` clause, with a gate and its ``BUCKET``."""
    return f"""
        INSERT INTO jobgroups_key_bucket (key, spent, spent_at, until)
        SELECT key, spent, spent_at, spent_at + spent / per_second * interval '1 second' FROM (
            SELECT {BUCKET_KEY} AS key, max(capacity - tokens) + count(*) AS spent,
                   min(read_at) AS spent_at, min(per_second) AS per_second
            FROM {starts} AND tokens IS NOT NULL GROUP BY 1
        ) AS total
        ON CONFLICT (key) DO UPDATE
        SET (spent, spent_at, until) = (excluded.spent, excluded.spent_at, excluded.until)
    """


def refunding(refunds: str) -> str:
    """SQL that gives tokens back, for a table of bucket keys with a ``count`` and a ``taken_at``.

    What time has made up for since then is left out, as other jobs may have used it.
    """
    per_second = "(spent / nullif(date_part('epoch', until - spent_at), 0))"
    made_up = f"{per_second} * date_part('epoch', clock_timestamp() - taken_at)"
    left = f"greatest(0, spent - greatest(0, count - {made_up}))"
    return f"""
        UPDATE jobgroups_key_bucket AS bucket SET spent = {left},
               until = spent_at + coalesce({left} / {per_second}, 0) * interval '1 second'
        FROM {refunds} AS refund WHERE bucket.key = refund.key
    """
