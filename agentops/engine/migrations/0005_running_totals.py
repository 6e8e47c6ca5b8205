from pathlib import Path

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("engine", "0004_usage_totals"), ("guards", "0004_running_totals")]

    operations = [migrations.RunSQL([Path(__file__).with_suffix(".sql").read_text()])]
