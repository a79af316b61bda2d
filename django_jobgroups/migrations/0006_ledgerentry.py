import django.db.models.deletion
from django.db import migrations, models

from django_jobgroups.migrations._deploying import OneTableMigration


class Migration(OneTableMigration):
    model_name = "ledgerentry"

    dependencies = [
        ("django_jobgroups", "0005_jobrecord"),
    ]

    operations = [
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
    ]
