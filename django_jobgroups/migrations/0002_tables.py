import django.db.models.deletion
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
        migrations.AlterModelOptions(
            name="jobrecord",
            options={
                "base_manager_name": "objects",
                "default_permissions": ("view", "delete"),
                "permissions": [
                    ("retry_jobrecord", "Can retry failed job"),
                    ("run_now_jobrecord", "Can run scheduled job now"),
                    ("cancel_jobrecord", "Can cancel job"),
                ],
                "verbose_name": "job",
                "verbose_name_plural": "jobs",
            },
        ),
        migrations.AddField(
            model_name="callback",
            name="expires_after",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="callback",
            name="limit_concurrency",
            field=models.IntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="callback",
            name="limit_key",
            field=models.TextField(blank=True, db_collation="C", null=True),
        ),
        migrations.AddField(
            model_name="callback",
            name="limit_ordered",
            field=models.BooleanField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="callback",
            name="limit_rate",
            field=models.TextField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="jobgroup",
            name="blocked_above",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddField(
            model_name="jobgroup",
            name="fails_parent",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddField(
            model_name="jobgroup",
            name="interrupts",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddField(
            model_name="jobgroup",
            name="parent",
            field=models.ForeignKey(
                blank=True,
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="django_jobgroups.jobgroup",
            ),
        ),
        migrations.AddField(
            model_name="jobgroup",
            name="path",
            field=models.TextField(blank=True, db_collation="C", db_default=""),
        ),
        migrations.AddField(
            model_name="jobgroup",
            name="predecessor",
            field=models.ForeignKey(
                blank=True,
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="django_jobgroups.jobgroup",
            ),
        ),
        migrations.AddField(
            model_name="jobrecord",
            name="expires_at",
            field=models.DateTimeField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="jobrecord",
            name="free_retries",
            field=models.SmallIntegerField(db_default=0),
        ),
        migrations.AddField(
            model_name="jobrecord",
            name="is_cancelled",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddField(
            model_name="jobrecord",
            name="limit_concurrency",
            field=models.IntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="jobrecord",
            name="limit_key",
            field=models.TextField(blank=True, db_collation="C", null=True),
        ),
        migrations.AddField(
            model_name="jobrecord",
            name="limit_ordered",
            field=models.BooleanField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="jobrecord",
            name="limit_rate",
            field=models.TextField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="jobrecord",
            name="outlasts_cancel",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddField(
            model_name="jobrecord",
            name="parked",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddField(
            model_name="jobrecord",
            name="root",
            field=models.ForeignKey(
                blank=True,
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="django_jobgroups.jobgroup",
            ),
        ),
        migrations.AddField(
            model_name="ledgerentry",
            name="root",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="django_jobgroups.jobgroup",
            ),
        ),
        migrations.AddField(
            model_name="stage",
            name="state",
            field=models.TextField(db_collation="C", db_default="unchecked"),
        ),
        migrations.AddIndex(
            model_name="keybucket",
            index=models.Index(fields=["until"], name="jobgroups_key_bucket_expiry"),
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
    ]
