import django.db.models.deletion
import django.db.models.functions.comparison
import django.db.models.functions.datetime
from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor


def vacuum_eagerly(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """These tables turn over completely, so their size is no guide to their dead rows."""
    if schema_editor.connection.vendor == "postgresql":
        for table in ("jobgroups_job", "jobgroups_ledger"):
            schema_editor.execute(
                f"ALTER TABLE {table} SET (autovacuum_vacuum_scale_factor = 0.01, "
                "autovacuum_vacuum_threshold = 1000, autovacuum_vacuum_cost_delay = 0)"
            )


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Bucket",
            fields=[
                ("queue", models.TextField(primary_key=True, serialize=False)),
                ("tokens", models.FloatField()),
                ("filled_at", models.DateTimeField()),
            ],
            options={
                "db_table": "jobgroups_bucket",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="ScheduleSlot",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                (
                    "rule",
                    models.TextField(
                        db_default="", help_text="The cron expression and its time zone."
                    ),
                ),
                ("fired_until", models.DateTimeField()),
            ],
            options={
                "db_table": "jobgroups_schedule",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("host", models.TextField()),
                ("pid", models.IntegerField(help_text="The supervisor's process id.")),
                ("queues", models.JSONField(help_text="Empty for all queues.")),
                ("threads", models.IntegerField()),
                (
                    "started_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                (
                    "heartbeat_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                ("expires_at", models.DateTimeField()),
            ],
            options={
                "verbose_name": "worker",
                "verbose_name_plural": "queues and workers",
                "db_table": "jobgroups_worker",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="JobGroup",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.TextField(blank=True, verbose_name="name")),
                ("key", models.TextField(blank=True, db_index=True, verbose_name="key")),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("active", "active"),
                            ("cancelling", "cancelling"),
                            ("completed", "completed"),
                            ("cancelled", "cancelled"),
                        ],
                        default="active",
                        verbose_name="state",
                    ),
                ),
                ("blocked", models.BooleanField(default=False, verbose_name="blocked")),
                (
                    "waiting",
                    models.BooleanField(default=False, verbose_name="waiting for earlier stages"),
                ),
                (
                    "queueing_complete",
                    models.BooleanField(default=False, verbose_name="queueing complete"),
                ),
                (
                    "failure_policy",
                    models.TextField(
                        choices=[
                            ("hold", "hold the group"),
                            ("cancel", "cancel the group"),
                            ("continue", "complete with failures"),
                        ],
                        default="hold",
                        verbose_name="failure policy",
                    ),
                ),
                (
                    "max_concurrency",
                    models.IntegerField(blank=True, null=True, verbose_name="maximum concurrency"),
                ),
                (
                    "cancel_reason",
                    models.TextField(blank=True, verbose_name="reason for cancelling"),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), verbose_name="created"
                    ),
                ),
                ("finished_at", models.DateTimeField(blank=True, null=True, verbose_name="ended")),
            ],
            options={
                "verbose_name": "job group",
                "verbose_name_plural": "job groups",
                "db_table": "jobgroups_group",
                "permissions": [
                    ("block_jobgroup", "Can block job group"),
                    ("unblock_jobgroup", "Can unblock job group"),
                    ("cancel_jobgroup", "Can cancel job group"),
                    ("retry_failed_jobgroup", "Can retry the failed jobs of job group"),
                    ("discard_failed_jobgroup", "Can discard the failed jobs of job group"),
                ],
                "abstract": False,
                "default_permissions": ("view", "delete"),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
                "constraints": [
                    models.UniqueConstraint(
                        fields=("id", "finished_at"), name="jobgroups_group_end"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Callback",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("event", models.TextField()),
                ("name", models.TextField()),
                ("queue", models.TextField()),
                ("priority", models.SmallIntegerField()),
                ("arguments", models.TextField()),
                ("metadata", models.TextField()),
                ("run_at", models.DateTimeField(null=True)),
                ("delay", models.FloatField()),
                (
                    "group",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="callbacks",
                        to="django_jobgroups.jobgroup",
                    ),
                ),
            ],
            options={
                "db_table": "jobgroups_callback",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Stage",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "earlier",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="links_to_later",
                        to="django_jobgroups.jobgroup",
                    ),
                ),
                (
                    "later",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="links_to_earlier",
                        to="django_jobgroups.jobgroup",
                    ),
                ),
            ],
            options={
                "db_table": "jobgroups_stage",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="JobRecord",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.TextField()),
                ("queue", models.TextField(db_collation="C")),
                ("priority", models.SmallIntegerField()),
                ("arguments", models.TextField()),
                ("run_after", models.DateTimeField()),
                (
                    "enqueued_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                ("started_at", models.DateTimeField(blank=True, null=True)),
                (
                    "attempts",
                    models.IntegerField(db_default=0, help_text="Attempts that ended in an error."),
                ),
                ("errors", models.JSONField(blank=True, null=True)),
                ("worker_id", models.BigIntegerField(blank=True, null=True)),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("ready", "runnable"),
                            ("running", "running"),
                            ("scheduled", "scheduled"),
                            ("held", "held by its group"),
                            ("failed", "failed"),
                        ],
                        db_collation="C",
                    ),
                ),
                ("metadata", models.TextField(blank=True)),
                ("unique_key", models.TextField(blank=True, null=True)),
                ("claim", models.IntegerField(db_default=0)),
                ("failed_at", models.DateTimeField(blank=True, null=True)),
                ("error_type", models.TextField(blank=True, db_default="")),
                ("last_error", models.TextField(blank=True, db_default="")),
                ("crashes", models.SmallIntegerField(db_default=0)),
                ("quarantined", models.BooleanField(db_default=False)),
                ("interruption", models.TextField(blank=True, db_default="")),
                ("unknown_since", models.DateTimeField(blank=True, null=True)),
                (
                    "ended_group",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="django_jobgroups.jobgroup",
                    ),
                ),
                (
                    "group",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="django_jobgroups.jobgroup",
                    ),
                ),
            ],
            options={
                "verbose_name": "job",
                "verbose_name_plural": "jobs",
                "db_table": "jobgroups_job",
                "permissions": [
                    ("retry_jobrecord", "Can retry failed job"),
                    ("run_now_jobrecord", "Can run scheduled job now"),
                ],
                "abstract": False,
                "default_permissions": ("view", "delete"),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
                "indexes": [
                    models.Index(
                        models.F("quarantined"),
                        models.F("queue"),
                        models.F("priority"),
                        django.db.models.functions.comparison.Coalesce("group", 0),
                        models.F("id"),
                        condition=models.Q(("state", "ready")),
                        name="jobgroups_job_ready",
                    ),
                    models.Index(
                        models.F("state"),
                        models.F("group"),
                        models.OrderBy(models.F("priority"), descending=True),
                        models.F("id") + 0,
                        name="jobgroups_job_members",
                    ),
                    models.Index(
                        condition=models.Q(("state", "scheduled")),
                        fields=["run_after"],
                        name="jobgroups_job_scheduled",
                    ),
                    models.Index(
                        condition=models.Q(("unique_key__isnull", False)),
                        fields=["unique_key"],
                        name="jobgroups_job_key",
                    ),
                    models.Index(
                        condition=models.Q(("ended_group__isnull", False)),
                        fields=["ended_group"],
                        name="jobgroups_job_callback",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("claim", 0), ("unique_key__isnull", False)),
                        fields=("unique_key",),
                        name="jobgroups_job_unique_key",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="LedgerEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("settled", models.BooleanField(db_default=False)),
                ("added", models.BigIntegerField(db_default=0)),
                ("succeeded", models.BigIntegerField(db_default=0)),
                ("failed", models.BigIntegerField(db_default=0)),
                ("cancelled", models.BigIntegerField(db_default=0)),
                ("first_success_at", models.DateTimeField(null=True)),
                (
                    "group",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="django_jobgroups.jobgroup",
                    ),
                ),
            ],
            options={
                "db_table": "jobgroups_ledger",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
                "indexes": [
                    models.Index(fields=["group"], name="jobgroups_ledger_group"),
                    models.Index(
                        condition=models.Q(("settled", False)),
                        fields=["group"],
                        name="jobgroups_ledger_unsettled",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Result",
            fields=[
                ("name", models.TextField()),
                ("queue", models.TextField(db_collation="C")),
                ("priority", models.SmallIntegerField()),
                ("arguments", models.TextField()),
                ("run_after", models.DateTimeField()),
                (
                    "enqueued_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                ("started_at", models.DateTimeField(blank=True, null=True)),
                (
                    "attempts",
                    models.IntegerField(db_default=0, help_text="Attempts that ended in an error."),
                ),
                ("errors", models.JSONField(blank=True, null=True)),
                ("worker_id", models.BigIntegerField(blank=True, null=True)),
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("value", models.TextField()),
                (
                    "finished_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                (
                    "group",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="django_jobgroups.jobgroup",
                    ),
                ),
            ],
            options={
                "db_table": "jobgroups_result",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
                "indexes": [
                    models.Index(
                        condition=models.Q(("group__isnull", False)),
                        fields=["group", "id"],
                        name="jobgroups_result_group",
                    ),
                    models.Index(
                        condition=models.Q(("group__isnull", True)),
                        fields=["finished_at"],
                        name="jobgroups_result_expiry",
                    ),
                ],
            },
        ),
        migrations.RunPython(vacuum_eagerly, migrations.RunPython.noop),
    ]
