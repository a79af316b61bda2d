from django.db import migrations, models

from django_jobgroups.migrations._deploying import OneTableMigration


class Migration(OneTableMigration):
    model_name = "callback"

    dependencies = [
        ("django_jobgroups", "0002_new_tables"),
    ]

    operations = [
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
    ]
