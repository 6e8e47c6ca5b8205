from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("tasks", "0009_deploys_and_conversations")]

    operations = [
        migrations.AddField(
            model_name="task",
            name="traceparent",
            field=models.TextField(db_default="", default=""),
        ),
    ]
