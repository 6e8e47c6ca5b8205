from django.db import models

from audit.fields import AnyText
from audit.now import Now


class Halt(models.Model):
    """The kill switch is tripped while this table has its one row."""

    id = models.BooleanField(primary_key=True, default=True)
    by = AnyText()
    reason = AnyText()
    at = models.DateTimeField(db_default=Now())

    class Meta:
        constraints = [models.CheckConstraint(name="at_most_one_halt", condition=models.Q(id=True))]

    def __str__(self) -> str:
        return f"Halted by {self.by}: {self.reason}"

    @property
    def trip(self) -> str:
        """Tells this trip from any other."""
        return f"{self.at.timestamp():.6f}"
