from django.db import migrations, models

import audit.now


class Migration(migrations.Migration):
    dependencies = [
        ("notify", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="PostponedEvent",
            fields=[
                ("event_id", models.BigIntegerField(primary_key=True, serialize=False)),
            ],
        ),
        # These two rename the field, and leave its column as it is.
        migrations.AlterField(
            model_name="channel",
            name="claimed_until",
            field=models.DateTimeField(db_column="claimed_until", db_default=audit.now.Now()),
        ),
        migrations.RenameField(
            model_name="channel",
            old_name="claimed_until",
            new_name="leased_until",
        ),
        migrations.AddField(
            model_name="channel",
            name="leased_by",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="notice",
            name="tried_at",
            field=models.DateTimeField(null=True),
        ),
    ]
