"""Queues' buckets join those of keys.

Their old table stays until the next release. Without it, an older worker that has a rate-limited
queue would not get as far as the error that says why it pauses.
"""

from typing import Any

from django.db import migrations

from django_jobgroups.migrations._deploying import RunPythonAsSQL, is_migrated_here

# The rates are in the settings. So each bucket counts as empty when it was last used, and is kept
# for longer than the slowest rate takes to fill it.
COPY = """
    INSERT INTO jobgroups_key_bucket (key, spent, spent_at, until)
    SELECT rpad(queue, 256), 1e9, filled_at, filled_at + interval '2 days' FROM jobgroups_bucket
    ON CONFLICT DO NOTHING
"""


def copy(apps: Any, editor: Any) -> None:
    if is_migrated_here(apps.get_model("django_jobgroups", "bucket"), editor):
        editor.execute(COPY)


class Migration(migrations.Migration):
    dependencies = [("django_jobgroups", "0013_receipts")]

    operations = [
        RunPythonAsSQL(copy, migrations.RunPython.noop),
        migrations.SeparateDatabaseAndState(state_operations=[migrations.DeleteModel("Bucket")]),
    ]
