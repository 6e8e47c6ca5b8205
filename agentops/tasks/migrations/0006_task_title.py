from django.db import migrations, models

import audit.fields


class Migration(migrations.Migration):
    dependencies = [
        ("tasks", "0005_sentences_to_codes"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("in_doubt", True)), fields=["task"], name="step_in_doubt"
            ),
        ),
        migrations.AddField(
            model_name="task",
            name="title",
            field=audit.fields.AnyText(db_default="", default=""),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("undoes__isnull", False)),
                fields=["undoes"],
                name="step_undoing",
            ),
        ),
    ]
