import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_jobgroups", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Checkpoint",
            fields=[
                ("job_id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("value", models.TextField()),
            ],
            options={
                "db_table": "jobgroups_checkpoint",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="JobAttempt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("job_id", models.BigIntegerField()),
                ("group_id", models.BigIntegerField(blank=True, null=True)),
                ("enqueued_at", models.DateTimeField()),
                ("due_at", models.DateTimeField()),
                ("started_at", models.DateTimeField(blank=True, null=True)),
                ("finished_at", models.DateTimeField()),
                ("attempt", models.IntegerField()),
                ("name", models.TextField()),
                ("queue", models.TextField()),
                (
                    "outcome",
                    models.TextField(
                        choices=[
                            ("succeeded", "succeeded"),
                            ("errored", "errored"),
                            ("failed", "failed"),
                            ("snoozed", "snoozed"),
                            ("interrupted", "interrupted"),
                            ("cancelled", "cancelled"),
                            ("expired", "expired"),
                        ]
                    ),
                ),
                ("worker", models.TextField(blank=True, help_text="The host and the process id.")),
                ("error_type", models.TextField(blank=True)),
                ("traceback", models.TextField(blank=True)),
                ("arguments", models.TextField(blank=True, null=True)),
            ],
            options={
                "verbose_name": "attempt",
                "verbose_name_plural": "history",
                "db_table": "jobgroups_attempt",
                "abstract": False,
                "default_permissions": ("view",),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="KeyBucket",
            fields=[
                ("key", models.TextField(primary_key=True, serialize=False)),
                ("spent", models.FloatField()),
                ("spent_at", models.DateTimeField()),
                ("until", models.DateTimeField()),
            ],
            options={
                "db_table": "jobgroups_key_bucket",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Metric",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("span", models.IntegerField()),
                ("start", models.DateTimeField()),
                ("name", models.TextField()),
                ("queue", models.TextField()),
                ("figures", models.JSONField()),
            ],
            options={
                "db_table": "jobgroups_metric",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Override",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("scope", models.TextField(db_collation="C")),
                (
                    "target",
                    models.TextField(db_collation="C", help_text="A queue, a key or a job's name."),
                ),
                ("reason", models.TextField(db_default="")),
                ("set_by", models.TextField(db_default="")),
                (
                    "set_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                ("concurrency", models.IntegerField(null=True)),
                ("rate", models.TextField(null=True)),
            ],
            options={
                "db_table": "jobgroups_override",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Pause",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("scope", models.TextField(db_collation="C")),
                (
                    "target",
                    models.TextField(db_collation="C", help_text="A queue, a key or a job's name."),
                ),
                ("reason", models.TextField(db_default="")),
                ("set_by", models.TextField(db_default="")),
                (
                    "set_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                ("until", models.DateTimeField(null=True)),
            ],
            options={
                "verbose_name": "control",
                "verbose_name_plural": "pauses and limits",
                "db_table": "jobgroups_pause",
                "permissions": [
                    ("pause_jobs", "Can pause and resume jobs"),
                    ("limit_jobs", "Can override limits"),
                ],
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="ProgressReport",
            fields=[
                ("job_id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("done", models.BigIntegerField()),
                ("total", models.BigIntegerField(null=True)),
                ("message", models.TextField()),
            ],
            options={
                "db_table": "jobgroups_progress",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Schedule",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "enabled",
                    models.BooleanField(db_default=True, default=True, verbose_name="enabled"),
                ),
                (
                    "rule",
                    models.TextField(db_default="", editable=False, help_text="When it fires."),
                ),
                (
                    "fired_until",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
                ("last_job_id", models.BigIntegerField(editable=False, null=True)),
                ("error", models.TextField(db_default="", editable=False)),
                ("name", models.CharField(max_length=255, unique=True, verbose_name="name")),
                (
                    "job",
                    models.CharField(
                        help_text="A job's name, or a task's dotted path.",
                        max_length=255,
                        verbose_name="job",
                    ),
                ),
                (
                    "cron",
                    models.CharField(
                        blank=True,
                        help_text="Such as 30 2 * * MON-FRI, or @daily.",
                        max_length=255,
                        verbose_name="cron",
                    ),
                ),
                (
                    "every",
                    models.DurationField(
                        blank=True,
                        help_text="In place of cron, such as 00:15:00.",
                        null=True,
                        verbose_name="every",
                    ),
                ),
                (
                    "timezone",
                    models.CharField(
                        blank=True,
                        help_text="Of cron. By default the project's.",
                        max_length=100,
                        verbose_name="time zone",
                    ),
                ),
                (
                    "arguments",
                    models.JSONField(
                        blank=True,
                        default=dict,
                        help_text="A JSON object. Give a model instance as its primary key.",
                        verbose_name="arguments",
                    ),
                ),
                ("queue", models.CharField(blank=True, max_length=255, verbose_name="queue")),
                (
                    "priority",
                    models.SmallIntegerField(blank=True, null=True, verbose_name="priority"),
                ),
                (
                    "expires_after",
                    models.DurationField(blank=True, null=True, verbose_name="expires after"),
                ),
                (
                    "overlap",
                    models.BooleanField(
                        default=True,
                        help_text="Whether to fire while the last job still waits or runs.",
                        verbose_name="overlap",
                    ),
                ),
                ("metadata", models.TextField(db_default="", default="", editable=False)),
                (
                    "due_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
            ],
            options={
                "verbose_name": "schedule",
                "verbose_name_plural": "schedules",
                "db_table": "jobgroups_stored_schedule",
                "permissions": [("run_schedule", "Can run schedule now")],
                "abstract": False,
                "default_permissions": ("add", "change", "delete", "view"),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("finished_at", models.DateTimeField()),
                ("name", models.TextField()),
                ("queue", models.TextField()),
                ("outcome", models.TextField()),
                ("attempts", models.IntegerField()),
                ("run", models.FloatField(null=True)),
                ("wait", models.FloatField(null=True)),
                ("run_bucket", models.SmallIntegerField(null=True)),
                ("wait_bucket", models.SmallIntegerField(null=True)),
            ],
            options={
                "db_table": "jobgroups_tally",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
            },
        ),
        migrations.AddIndex(
            model_name="jobattempt",
            index=models.Index(fields=["job_id"], name="jobgroups_attempt_job"),
        ),
        migrations.AddIndex(
            model_name="jobattempt",
            index=models.Index(fields=["finished_at"], name="jobgroups_attempt_time"),
        ),
        migrations.AddIndex(
            model_name="jobattempt",
            index=models.Index(
                condition=models.Q(("group_id__isnull", False)),
                fields=["group_id"],
                name="jobgroups_attempt_group",
            ),
        ),
        migrations.AddIndex(
            model_name="jobattempt",
            index=models.Index(
                condition=models.Q(("outcome", "succeeded"), _negated=True),
                fields=["id"],
                name="jobgroups_attempt_trouble",
            ),
        ),
        migrations.AddIndex(
            model_name="keybucket",
            index=models.Index(fields=["until"], name="jobgroups_key_bucket_expiry"),
        ),
        migrations.AddConstraint(
            model_name="metric",
            constraint=models.UniqueConstraint(
                fields=("span", "start", "name", "queue"), name="jobgroups_metric_unique"
            ),
        ),
        migrations.AddConstraint(
            model_name="override",
            constraint=models.UniqueConstraint(
                fields=("scope", "target"), name="jobgroups_override_unique"
            ),
        ),
        migrations.AddIndex(
            model_name="pause",
            index=models.Index(fields=["scope", "target"], name="jobgroups_pause_target"),
        ),
        migrations.AddIndex(
            model_name="pause",
            index=models.Index(fields=["until"], name="jobgroups_pause_expiry"),
        ),
        migrations.AddConstraint(
            model_name="pause",
            constraint=models.UniqueConstraint(
                condition=models.Q(("scope", "snooze"), _negated=True),
                fields=("scope", "target"),
                name="jobgroups_pause_unique",
            ),
        ),
        migrations.AddIndex(
            model_name="schedule",
            index=models.Index(
                condition=models.Q(("enabled", True)),
                fields=["due_at"],
                name="jobgroups_schedule_due",
            ),
        ),
    ]
