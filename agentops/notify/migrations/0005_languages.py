"""Channels get a language, notices get translations, and their errors are stored as messages.

What is already stored stays the English sentence that it is, now as a JSON string.
"""

from django.db import migrations, models

import audit.fields


class Migration(migrations.Migration):
    dependencies = [("notify", "0004_root_tasks_only")]

    operations = [
        migrations.AddField("channel", "language", models.TextField(db_default="en", default="en")),
        migrations.AddField(
            "notice", "translations", audit.fields.AnyJson(db_default={}, default=dict)
        ),
        migrations.AlterField("notice", "error", audit.fields.MessageField(default="")),
        migrations.RunSQL(
            "UPDATE notify_notice SET error = to_json(error)::text WHERE error <> ''"
        ),
    ]
