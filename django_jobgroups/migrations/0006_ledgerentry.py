import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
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
