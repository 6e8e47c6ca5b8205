from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("notify", "0003_teams")]

    operations = [
        migrations.AddField(
            model_name="channel",
            name="root_tasks_only",
            field=models.BooleanField(db_default=False, default=False),
        ),
    ]
