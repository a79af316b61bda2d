from django.db import migrations, models


class Migration(migrations.Migration):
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
