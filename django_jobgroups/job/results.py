"""The kept return values of ``keep_result`` jobs."""

from collections.abc import Collection, Iterator

from django_jobgroups.db import database
from django_jobgroups.db.local_settings import INDEXES_ONLY, bounded
from django_jobgroups.db.sql import NOW, array
from django_jobgroups.db.sweeps import Sweep

CHUNK = 2000
PAGE_BYTES = 4_000_000

# Pages instead of a server-side cursor, which PgBouncer would break. Each is bounded in bytes too.
PAGE = f"""
    SELECT id, name, value, arguments, metadata FROM (
        SELECT *, sum(bytes) OVER (ORDER BY id) - bytes AS bytes_before FROM (
            SELECT id, name, value, CASE WHEN %(with_arguments)s THEN arguments END AS arguments,
                   metadata, octet_length(value) + octet_length(metadata)
                   + octet_length(arguments) * %(with_arguments)s::int AS bytes
            FROM jobgroups_result
            WHERE group_id = %(group_id)s AND id > %(after_id)s ORDER BY id LIMIT {CHUNK}
        ) AS chunk
    ) AS measured
    WHERE bytes_before < {PAGE_BYTES} ORDER BY id
"""

DROP_OLD = Sweep(
    purpose="delete the result of job",
    table="jobgroups_result",
    condition=f"group_id IS NULL AND finished_at <= {NOW} - %(age)s",
    order="finished_at",
)

DROP_SURPLUS = f"""
    DELETE FROM jobgroups_result WHERE ctid = ANY (ARRAY (
        SELECT ctid FROM jobgroups_result WHERE group_id = ANY (%(ids)s::bigint[])
        OFFSET {5 * CHUNK} LIMIT {5 * CHUNK}
    ))
    RETURNING 1
"""

SKIP_USED_IDS = """
    SELECT setval(sequence, used) FROM
        greatest(
            (SELECT max(id) FROM jobgroups_result), (SELECT max(job_id) FROM jobgroups_attempt),
            (SELECT max(job_id) FROM jobgroups_checkpoint),
            (SELECT max(job_id) FROM jobgroups_receipt), (SELECT max(job_id) FROM jobgroups_ending)
        ) AS used,
        pg_get_serial_sequence('jobgroups_job', 'id') AS sequence
    WHERE CASE WHEN has_sequence_privilege(sequence, 'UPDATE')
                AND has_sequence_privilege(sequence, 'USAGE')
               THEN used > coalesce(pg_sequence_last_value(sequence::regclass), 0) END
"""


def of_group(group_id: int, with_arguments: bool) -> Iterator[database.Row]:
    """Each result's job name, value, arguments if asked for, and metadata, in order of job id."""
    after_id, choice = 0, {"group_id": group_id, "with_arguments": with_arguments}
    while page := database.execute(PAGE, INDEXES_ONLY, after_id=after_id, **choice):
        yield from (row[1:] for row in page)
        after_id = page[-1][0]


def skip_used_ids() -> None:
    """Give new jobs higher ids than any that are still on record, whatever reset the sequence."""
    database.execute(SKIP_USED_IDS, bounded())


def drop_surplus_of(group_ids: Collection[int]) -> bool:
    """If the groups have more results than one statement should delete, drop a chunk of them."""
    return bool(database.execute(DROP_SURPLUS, bounded(), ids=array(group_ids)))
