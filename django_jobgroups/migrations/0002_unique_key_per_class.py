from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

SHARED = "jobgroups_job_unique_key"
PER_CLASS = "jobgroups_job_unique"


def replace_index(editor: BaseDatabaseSchemaEditor, old: str, new: str, columns: str) -> None:
    """Enqueueing and workers go on meanwhile, and an interrupted run can be repeated."""
    if editor.connection.vendor != "postgresql":
        return
    with editor.connection.cursor() as cursor:
        cursor.execute(
            "SELECT FROM pg_index WHERE indexrelid = to_regclass(%s) AND indisvalid", [new]
        )
        is_built = cursor.rowcount
    if not is_built:
        editor.execute(f"DROP INDEX CONCURRENTLY IF EXISTS {new}")
        editor.execute(
            f"CREATE UNIQUE INDEX CONCURRENTLY {new} ON jobgroups_job ({columns}) "
            "WHERE claim = 0 AND unique_key IS NOT NULL"
        )
    editor.execute(f"DROP INDEX CONCURRENTLY IF EXISTS {old}")


def forwards(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    replace_index(editor, SHARED, PER_CLASS, "unique_key, name")


def backwards(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    replace_index(editor, PER_CLASS, SHARED, "unique_key")


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("django_jobgroups", "0001_initial")]

    operations = [
        migrations.SeparateDatabaseAndState(
            database_operations=[migrations.RunPython(forwards, backwards)],
            state_operations=[
                migrations.RemoveConstraint("jobrecord", SHARED),
                migrations.AddConstraint(
                    "jobrecord",
                    models.UniqueConstraint(
                        name=PER_CLASS,
                        fields=("unique_key", "name"),
                        condition=models.Q(claim=0, unique_key__isnull=False),
                    ),
                ),
            ],
        ),
    ]
