from django.db import migrations, models

from django_jobgroups.migrations._deploying import OneTableMigration


class Migration(OneTableMigration):
    model_name = "stage"

    dependencies = [
        ("django_jobgroups", "0008_scheduleslot"),
    ]

    operations = [
        migrations.AddField(
            model_name="stage",
            name="state",
            field=models.TextField(db_collation="C", db_default="unchecked"),
        ),
    ]
