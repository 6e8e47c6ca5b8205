import os
import signal

from django.conf import settings
from django.db import models


class Order(models.Model):
    number = models.TextField(primary_key=True)
    customer = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT)

    def __str__(self):
        return self.number


class Refund(models.Model):
    """Nothing here is unique, so a refund that is made twice has two rows."""

    order = models.ForeignKey(Order, models.PROTECT)
    amount = models.DecimalField(max_digits=9, decimal_places=2)
    key = models.TextField()

    def __str__(self):
        return f"{self.amount} for {self.order}"

    def save(self, **options):
        _die_if_told("before")
        super().save(**options)
        _die_if_told("after")


def _die_if_told(moment):
    if os.environ.get("KILLED") == moment:
        os.kill(os.getpid(), signal.SIGKILL)
