import django.db.models.deletion
from django.db import migrations, models

import agentops.tasks.models.report
import audit.fields


class Migration(migrations.Migration):
    dependencies = [("tasks", "0003_job_failure")]

    operations = [
        migrations.AddField(
            model_name="task",
            name="missed_its_join",
            field=models.BooleanField(db_default=False, default=False),
        ),
        # Only names and field classes change. The tables and their columns stay.
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterModelTable(name="claim", table="tasks_claim"),
                migrations.RenameModel(old_name="Claim", new_name="Reservation"),
                migrations.RenameField("repeat", old_name="claim", new_name="reservation"),
                migrations.AlterField(
                    model_name="repeat",
                    name="reservation",
                    field=models.ForeignKey(
                        db_column="claim_id",
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="repeats",
                        to="tasks.reservation",
                    ),
                ),
                migrations.AlterField(
                    model_name="reservation",
                    name="task",
                    field=models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="reservations",
                        to="tasks.task",
                    ),
                ),
                migrations.AlterField(
                    "step", "note", audit.fields.MessageField(db_default="", default="")
                ),
                migrations.AlterField(
                    "task", "waiting_note", audit.fields.MessageField(default="")
                ),
                migrations.AlterField(
                    "task", "degraded", audit.fields.MessageListField(default=list)
                ),
                migrations.AlterField(
                    "task", "report", agentops.tasks.models.report.ReportField(default=None)
                ),
            ]
        ),
    ]
