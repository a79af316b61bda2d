"""Keep an older release from claiming, settling, recovering, pruning and firing.

Its workers still finish the jobs that they have, and its web processes still enqueue. A release
that stores something which the one before would mishandle raises ``FORMAT``, here and in
``db/local_settings.py``.
"""

from typing import Any

from django.db import migrations

from django_jobgroups.migrations._deploying import RunPythonAsSQL, is_migrated_here, locked

FORMAT = 3

# The library says its format in a setting. Releases 0.1.0 and 0.2.0 did not, and are known by the
# planner's settings under which they do all such work. People's own statements have neither.
IS_OLDER = f"""
    coalesce(
        nullif(current_setting('jobgroups.format', true), '')::integer,
        CASE WHEN current_setting('enable_sort') = 'off'
              AND current_setting('enable_bitmapscan') = 'off' THEN 2 END
    ) < {FORMAT}
"""

# Every release takes an error of this class for a passing one, and blames no job for it.
FUNCTION_BODY = """
    BEGIN
        IF TG_LEVEL = 'ROW' THEN
            IF OLD.state = 'running'
               AND EXISTS (SELECT FROM jobgroups_worker WHERE id = OLD.worker_id) THEN
                RETURN NULL;
            END IF;
        END IF;
        RAISE object_not_in_prerequisite_state USING MESSAGE =
            'This process runs an older release of django_jobgroups than the database was migrated '
            'for. It starts no more jobs, and leaves groups and schedules to the new workers. '
            'Replace it.';
    END
"""

TRIGGERS = {
    "jobgroups_job": ("AFTER UPDATE OF claim", "ROW"),
    "jobgroups_ledger": ("BEFORE DELETE", "STATEMENT"),
    "jobgroups_result": ("BEFORE DELETE", "STATEMENT"),
    "jobgroups_schedule": ("BEFORE UPDATE", "STATEMENT"),
    "jobgroups_stored_schedule": ("BEFORE UPDATE", "STATEMENT"),
}


def refuse(apps: Any, editor: Any) -> None:
    if is_migrated_here(apps.get_model("django_jobgroups", "jobrecord"), editor):
        # django-multitenant's backend splits a statement at each semicolon, but not a parameter.
        editor.execute(
            "CREATE OR REPLACE FUNCTION jobgroups_refuse_older_release() RETURNS trigger "
            "LANGUAGE plpgsql AS %s",
            [FUNCTION_BODY],
        )
        for table, (event, level) in TRIGGERS.items():
            with locked(editor, table, "SHARE ROW EXCLUSIVE"):
                editor.execute(
                    f"CREATE OR REPLACE TRIGGER jobgroups_older_release {event} ON {table} "
                    f"FOR EACH {level} WHEN ({IS_OLDER}) "
                    "EXECUTE FUNCTION jobgroups_refuse_older_release()"
                )


def allow(apps: Any, editor: Any) -> None:
    if is_migrated_here(apps.get_model("django_jobgroups", "jobrecord"), editor):
        for table in TRIGGERS:
            with locked(editor, table):
                editor.execute(f"DROP TRIGGER IF EXISTS jobgroups_older_release ON {table}")
        editor.execute("DROP FUNCTION IF EXISTS jobgroups_refuse_older_release")


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("django_jobgroups", "0011_missing_indexes")]

    operations = [RunPythonAsSQL(refuse, allow)]
