import django.db.models.deletion
from django.db import migrations, models

from django_jobgroups.migrations._deploying import OneTableMigration


class Migration(OneTableMigration):
    model_name = "jobrecord"

    dependencies = [
        ("django_jobgroups", "0004_jobgroup"),
    ]

    operations = [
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
    ]
