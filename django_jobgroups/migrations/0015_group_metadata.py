from django.db import migrations, models

from django_jobgroups.migrations._deploying import OneTableMigration


class Migration(OneTableMigration):
    model_name = "jobgroup"

    dependencies = [("django_jobgroups", "0014_one_bucket_table")]

    operations = [
        migrations.AddField("jobgroup", "metadata", models.TextField(db_default="", editable=False))
    ]
