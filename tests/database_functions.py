"""Reads our functions and their argument types from PostgreSQL's catalogue."""

import re
from contextlib import contextmanager

from django.db import connection

# Triggers are declared on their models, and an extension's functions are not ours.
FUNCTIONS = """
    SELECT proname, pg_get_functiondef(oid) FROM pg_proc
    WHERE pronamespace = %s::regnamespace AND prorettype <> 'trigger'::regtype
        AND proname NOT LIKE '%%pgtrigger%%'
        AND oid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'e')
"""
TYPES = """
    SELECT relname,
        string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum)
    FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid AND NOT attisdropped
    WHERE relnamespace = %s::regnamespace AND relkind = 'c'
    GROUP BY relname
"""


def definitions_in(schema):
    """The text of each by its name, without comments, layout or the schema's name."""
    with connection.cursor() as cursor:
        found = [row for query in (FUNCTIONS, TYPES) for row in cursor.execute(query, [schema])]
    assert len(found) == len(dict(found)), "An older version of a function was left behind."
    return {name: re.sub(rf"--.*|\b{schema}\.", "", text).split() for name, text in found}


@contextmanager
def broken_function(name, right, wrong):
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_get_functiondef(%s::regproc)", [name])
        (source,) = cursor.fetchone()
        assert right in source
        cursor.execute(source.replace(right, wrong))
    try:
        yield
    finally:
        with connection.cursor() as cursor:
            cursor.execute(source)
