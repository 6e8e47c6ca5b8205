from pathlib import Path

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [
        ("engine", "0002_functions"),
        ("audit", "0003_teams"),
        ("guards", "0003_teams"),
        ("tasks", "0007_teams"),
    ]

    operations = [migrations.RunSQL([Path(__file__).with_suffix(".sql").read_text()])]
