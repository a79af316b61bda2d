from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("catalog", "0001_initial")]

    operations = [
        migrations.AddField("catalogimport", "token", models.TextField(default="", editable=False))
    ]
