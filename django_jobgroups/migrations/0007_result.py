from django.db import migrations, models

from django_jobgroups.migrations._deploying import OneTableMigration


class Migration(OneTableMigration):
    model_name = "result"

    dependencies = [
        ("django_jobgroups", "0006_ledgerentry"),
    ]

    operations = [
        migrations.AddField(
            model_name="result",
            name="metadata",
            field=models.TextField(db_default=""),
        ),
    ]
