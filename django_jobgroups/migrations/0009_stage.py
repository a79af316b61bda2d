from django.db import migrations, models


class Migration(migrations.Migration):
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
