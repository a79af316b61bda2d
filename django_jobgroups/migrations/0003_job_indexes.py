"""Enqueueing and workers go on while these are built, and an interrupted run can be repeated."""

from typing import Any

from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.models import F, Q
from django.db.models.functions import Coalesce

INDEXES = [
    models.Index(
        *("quarantined", "queue", "priority", Coalesce("group", 0), "id"),
        name="jobgroups_job_lanes",
        condition=Q(state="ready", parked=False, limit_key__isnull=True),
    ),
    models.Index(
        name="jobgroups_job_key_lanes",
        fields=["quarantined", "queue", "priority", "limit_key", "id"],
        condition=Q(state="ready", parked=False, limit_key__isnull=False),
    ),
    models.Index(
        *("limit_key", F("id") + 0),
        name="jobgroups_job_key_order",
        condition=Q(limit_key__isnull=False),
    ),
    models.Index(
        name="jobgroups_job_key_running",
        fields=["limit_key", "worker_id"],
        condition=Q(state="running", limit_key__isnull=False),
    ),
    models.Index(name="jobgroups_job_parked", fields=["name", "id"], condition=Q(parked=True)),
]
UNIQUE = models.UniqueConstraint(
    name="jobgroups_job_unique",
    fields=("unique_key", "name"),
    condition=Q(claim=0, unique_key__isnull=False),
)
OLD_INDEX, OLD_UNIQUE = "jobgroups_job_ready", "jobgroups_job_unique_key"


def replace(editor: BaseDatabaseSchemaEditor, model: Any, old: list[Any], new: list[Any]) -> None:
    if editor.connection.vendor != "postgresql":
        return
    for index in new:
        with editor.connection.cursor() as cursor:
            cursor.execute(
                "SELECT FROM pg_index WHERE indexrelid = to_regclass(%s) AND indisvalid",
                [index.name],
            )
            is_built = cursor.rowcount
        if not is_built:
            editor.execute(f"DROP INDEX CONCURRENTLY IF EXISTS {index.name}")
            sql = str(index.create_sql(model, editor))
            editor.execute(sql.replace("INDEX", "INDEX CONCURRENTLY", 1), None)
    for index in old:
        editor.execute(f"DROP INDEX CONCURRENTLY IF EXISTS {index.name}")


def released(model: Any) -> list[Any]:
    known = [*model._meta.indexes, *model._meta.constraints]
    return [index for index in known if index.name in (OLD_INDEX, OLD_UNIQUE)]


def forwards(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    model = apps.get_model("django_jobgroups", "JobRecord")
    replace(editor, model, released(model), [*INDEXES, UNIQUE])


def backwards(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    model = apps.get_model("django_jobgroups", "JobRecord")
    replace(editor, model, [*INDEXES, UNIQUE], released(model))


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("django_jobgroups", "0002_limits")]

    operations = [
        migrations.SeparateDatabaseAndState(
            database_operations=[migrations.RunPython(forwards, backwards)],
            state_operations=[
                migrations.RemoveIndex("jobrecord", OLD_INDEX),
                migrations.RemoveConstraint("jobrecord", OLD_UNIQUE),
                *(migrations.AddIndex("jobrecord", index) for index in INDEXES),
                migrations.AddConstraint("jobrecord", UNIQUE),
            ],
        ),
    ]
