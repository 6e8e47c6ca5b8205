"""Steers PostgreSQL where its estimates are known to mislead it."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection


@contextmanager
def avoid(*methods: str) -> Iterator[None]:
    """Keep PostgreSQL from using these plan methods, such as "seqscan", inside the block.

    Use it in a transaction. JIT compilation is turned off too, until that transaction ends.
    """
    with connection.cursor() as cursor:
        turned_off = "".join(f"; SET LOCAL enable_{method} = off" for method in methods)
        cursor.execute(f"SET LOCAL jit = off{turned_off}")
        yield
        cursor.execute("; ".join(f"SET LOCAL enable_{method} = DEFAULT" for method in methods))
