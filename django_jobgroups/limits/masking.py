"""Keys without the secrets of the jobs that have them."""

from collections.abc import Mapping

from django_jobgroups.db import database
from django_jobgroups.db.local_settings import INDEXES_ONLY
from django_jobgroups.db.sql import as_json
from django_jobgroups.job.eligibility import further_limits_of, oldest_of_key
from django_jobgroups.job.masking import MAX_SEARCHED_BYTES, Masker
from django_jobgroups.masking.secrets import Secrets

# No index has the further keys of waiting jobs, so those are sought among the first and the last.
JOBS_LOOKED_AT = 5000
_ENDS = " UNION ALL ".join(
    f"(SELECT id, further_limits FROM jobgroups_job ORDER BY id {order} LIMIT {JOBS_LOOKED_AT})"
    for order in ("ASC", "DESC")
)
_BY_FURTHER_KEY = f"""(
    SELECT jsonb_object_agg(key, id) FROM (
        SELECT min(id) AS id, further_limits FROM ({_ENDS}) AS job
        WHERE further_limits IS NOT NULL GROUP BY further_limits
    ) AS job, {further_limits_of("job")}
)"""

EXAMPLES = f"""
    SELECT key, name, coalesce(arguments, ''), metadata FROM (
        SELECT key, ARRAY [
            example_id, {oldest_of_key("given.key")}, ({_BY_FURTHER_KEY} -> key)::bigint
        ] FROM json_to_recordset(%(given)s) AS given (key text, example_id bigint) OFFSET 0
    ) AS found (key, job_ids), LATERAL (
        SELECT name, metadata,
               CASE WHEN octet_length(arguments) <= {MAX_SEARCHED_BYTES} THEN arguments END
        FROM jobgroups_job WHERE id = ANY (job_ids) OFFSET 0
    ) AS example (name, metadata, arguments)
"""


def masked_keys(examples: Mapping[str, int | None]) -> dict[str, str]:
    """Each key without the secrets of a few of its jobs, the given one among them."""
    given = as_json([{"key": key, "example_id": pk} for key, pk in examples.items()])
    masked = {key: Secrets().mask_key(key) for key in examples}
    for key, *job in database.execute(EXAMPLES, INDEXES_ONLY, given=given) if examples else ():
        masked[key] = Masker(*job).secrets.mask_key(masked[key])
    return masked
