from django.db import migrations, models
from django.db.models.functions import Now


class Migration(migrations.Migration):
    dependencies = [("django_jobgroups", "0014_one_bucket_table")]

    operations = [
        migrations.CreateModel(
            name="StageLock",
            fields=[
                ("id", models.SmallIntegerField(primary_key=True, serialize=False)),
            ],
            options={
                "db_table": "jobgroups_stage_lock",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Reservation",
            fields=[
                ("gate", models.TextField(primary_key=True, serialize=False)),
                ("job_id", models.BigIntegerField()),
                ("until", models.DateTimeField()),
            ],
            options={
                "db_table": "jobgroups_reservation",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Ending",
            fields=[
                ("job_id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("enqueued_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(db_default=Now())),
                ("state", models.TextField()),
                ("task_token", models.TextField(null=True)),
                ("message", models.TextField(null=True)),
                ("job", models.JSONField(null=True)),
            ],
            options={
                "db_table": "jobgroups_ending",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
                "indexes": [models.Index(fields=["ended_at"], name="jobgroups_ending_expiry")],
            },
        ),
    ]
