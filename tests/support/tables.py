"""Emptying the database after a test that has committed, in a tenth of the time of `flush`."""

from django.db import connection, transaction

USED = """
    SELECT oid::regclass::text, pg_relation_size(oid) > 65536 OR reltuples > 0 FROM pg_class
    WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace AND pg_relation_size(oid) > 0
      AND relname NOT IN ('django_migrations', 'django_content_type', 'auth_permission')
"""

# A test with reset_sequences has restarted these too, although their rows stay.
CONTINUE_SEQUENCES = """
    SELECT setval('django_content_type_id_seq', (SELECT max(id) FROM django_content_type)),
           setval('auth_permission_id_seq', (SELECT max(id) FROM auth_permission))
"""


def empty_tables():
    """Large and analysed tables are truncated, since their size and statistics steer plans."""
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(CONTINUE_SEQUENCES)
        tables = cursor.execute(USED).fetchall()
        if large := [name for name, is_large in tables if is_large]:
            cursor.execute(f"TRUNCATE {', '.join(large)} CASCADE")
        if tables:
            cursor.execute(";".join(f"DELETE FROM {name}" for name, _ in tables))
