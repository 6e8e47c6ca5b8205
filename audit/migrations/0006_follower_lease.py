from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("audit", "0005_batches")]

    operations = [
        migrations.AddField(
            model_name="follower",
            name="leased_by",
            field=models.TextField(db_default="", default=""),
        ),
    ]
