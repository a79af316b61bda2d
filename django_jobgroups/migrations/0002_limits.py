from django.db import migrations, models
from django.db.models.functions import Now


class Migration(migrations.Migration):
    dependencies = [
        ("django_jobgroups", "0001_initial"),
    ]

    operations = [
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
                ("set_at", models.DateTimeField(db_default=Now())),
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
                ("set_at", models.DateTimeField(db_default=Now())),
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
            model_name="jobrecord",
            name="free_retries",
            field=models.SmallIntegerField(db_default=0),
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
            name="parked",
            field=models.BooleanField(db_default=False),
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
