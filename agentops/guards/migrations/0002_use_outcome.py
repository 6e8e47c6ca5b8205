from django.db import migrations, models

CHOICES = [("open", "Open"), ("happened", "Happened"), ("undone", "Undone"), ("freed", "Freed")]


class Migration(migrations.Migration):
    dependencies = [("guards", "0001_initial")]

    # The field gets another name, and its column keeps the old one.
    operations = [
        migrations.AlterField("use", "fate", models.TextField(choices=CHOICES, db_column="fate")),
        migrations.RenameField("use", old_name="fate", new_name="outcome"),
    ]
