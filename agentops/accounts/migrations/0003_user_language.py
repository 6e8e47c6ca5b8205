from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0002_teams"),
    ]

    operations = [
        migrations.AddField(
            model_name="user",
            name="language",
            field=models.TextField(db_default="", default=""),
        ),
    ]
