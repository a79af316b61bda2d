"""Deleting old rows a chunk at a time, passing over those that are locked."""

from django_jobgroups.store import database
from django_jobgroups.store.local_settings import bounded

SIZE = 5000


def deletion(table: str, condition: str) -> str:
    """A statement that returns how many rows it has deleted. ``condition`` may end in an order."""
    return f"""
        WITH deleted AS (
            DELETE FROM {table} WHERE ctid = ANY (ARRAY (
                SELECT ctid FROM {table} WHERE {condition} LIMIT {SIZE} FOR UPDATE SKIP LOCKED
            ))
            RETURNING 1
        )
        SELECT count(*) FROM deleted
    """


def delete(*statements: str, **parameters: object) -> bool:
    """Run such statements, and return whether there may be more to delete."""
    counts = [database.execute(statement, bounded(), **parameters) for statement in statements]
    return any(count >= SIZE for [(count,)] in counts)
