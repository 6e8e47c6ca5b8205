"""Locks on names, for work that has to take turns although it has no row to lock."""

from django.db import connection


def acquire(*names: str) -> None:
    """Wait for PostgreSQL's advisory lock on one name or a pair, and hold it for this transaction.

    A pair is a kind of thing and the key of one such thing. It never shares a single name's lock.
    """
    keys = ", ".join(["hashtext(%s)"] * len(names))
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT pg_advisory_xact_lock({keys})", names)
