import django.db.models.functions.datetime
from django.db import migrations, models

from django_jobgroups.migrations._deploying import OneTableMigration


class Migration(OneTableMigration):
    model_name = "scheduleslot"

    dependencies = [
        ("django_jobgroups", "0007_result"),
    ]

    operations = [
        migrations.AddField(
            model_name="scheduleslot",
            name="enabled",
            field=models.BooleanField(db_default=True, default=True, verbose_name="enabled"),
        ),
        migrations.AddField(
            model_name="scheduleslot",
            name="error",
            field=models.TextField(db_default="", editable=False),
        ),
        migrations.AddField(
            model_name="scheduleslot",
            name="last_job_id",
            field=models.BigIntegerField(editable=False, null=True),
        ),
        migrations.AlterField(
            model_name="scheduleslot",
            name="fired_until",
            field=models.DateTimeField(
                db_default=django.db.models.functions.datetime.Now(), editable=False
            ),
        ),
        migrations.AlterField(
            model_name="scheduleslot",
            name="rule",
            field=models.TextField(db_default="", editable=False, help_text="When it fires."),
        ),
    ]
