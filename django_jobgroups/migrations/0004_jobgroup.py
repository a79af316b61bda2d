import django.db.models.deletion
from django.db import migrations, models

from django_jobgroups.migrations._deploying import OneTableMigration


class Migration(OneTableMigration):
    model_name = "jobgroup"

    dependencies = [
        ("django_jobgroups", "0003_callback"),
    ]

    operations = [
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
    ]
