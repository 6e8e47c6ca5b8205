"""Reads and writes thousands of rows at little cost.

The clock handles every event several times. With the ORM's own `in` and `bulk_create`, most of that
time went into preparing each value as a parameter of its own.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from uuid import UUID

import orjson
from django.db import connection
from django.db.models import BooleanField, F, Func, Model, Value


class IsAmong(Func):
    """A filter for the rows whose field has one of these ids."""

    # PostgreSQL reads the text as an array of the field's own type.
    template, arg_joiner = "%(expressions)s)", " = ANY ("
    output_field = BooleanField()

    def __init__(self, field: str, ids: Iterable[int | UUID]) -> None:
        super().__init__(F(field), Value("{" + ",".join(map(str, ids)) + "}"))


def upsert(model: type[Model], rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert the rows, which have every column, or replace those with the same primary key."""
    if not rows:
        return
    table, key = model._meta.db_table, model._meta.pk.column
    changes = ", ".join(f"{name} = excluded.{name}" for name in rows[0] if name != key)
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, %s)"
            f" ON CONFLICT ({key}) DO UPDATE SET {changes}",
            [orjson.dumps(rows, default=str).decode()],
        )
