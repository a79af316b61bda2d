from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("django_jobgroups", "0014_one_bucket_table")]

    operations = [
        migrations.CreateModel(
            name="StageLock",
            fields=[
                ("id", models.SmallIntegerField(primary_key=True, serialize=False)),
            ],
            options={
                "db_table": "jobgroups_stage_lock",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "base_manager_name": "objects",
            },
        ),
    ]
