from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("django_jobgroups", "0002_unique_key_per_class")]

    operations = [
        migrations.AddField("jobrecord", "free_retries", models.SmallIntegerField(db_default=0)),
    ]
