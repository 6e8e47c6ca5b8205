"""The database's clock, which is the only one that decides anything."""

from datetime import datetime

from django.db import connection, models


class Now(models.Func):
    """The database's time, as an expression in a query."""

    # A function of our own, so that tests can move time for every process at once.
    template = "agentops_now()"
    output_field = models.DateTimeField()


def now() -> datetime:
    """Return the database's time. This costs a query."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {Now.template}")
        moment: datetime = cursor.fetchone()[0]
    return moment
