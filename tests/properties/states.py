"""Every change of state that PostgreSQL commits, whether Python or SQL wrote it."""

from collections import defaultdict
from contextlib import contextmanager

from django.db import connection

from agentops.tasks.models import Task

WATCH = """
    CREATE TABLE test_state_change (id serial, task uuid, old text, new text);
    CREATE FUNCTION test_note_change() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO test_state_change (task, old, new) VALUES (NEW.id, OLD.state, NEW.state);
        RETURN NULL;
    END $$;
    CREATE TRIGGER test_note_change AFTER UPDATE ON tasks_task FOR EACH ROW WHEN (
        OLD.state <> NEW.state
        OR OLD.finished_at IS NOT NULL
        AND (OLD.result, OLD.error, OLD.finished_at)
            IS DISTINCT FROM (NEW.result, NEW.error, NEW.finished_at)
    ) EXECUTE FUNCTION test_note_change()
"""
EDGES = defaultdict(set)
for edge in Task._meta.get_field("state").get_all_transitions(Task):
    EDGES[str(edge.source)].add(str(edge.target))


@contextmanager
def watching():
    with connection.cursor() as cursor:
        cursor.execute(WATCH)
    try:
        yield
    finally:
        with connection.cursor() as cursor:
            cursor.execute("DROP FUNCTION test_note_change CASCADE; DROP TABLE test_state_change")


def history(task):
    with connection.cursor() as cursor:
        query = "SELECT old, new FROM test_state_change WHERE task = %s ORDER BY id"
        cursor.execute(query, [task.pk])
        return cursor.fetchall()


def one_write_from(state):
    """A write may cover several edges. None passes `waiting`, since to wait is to be stored."""
    reached = set(EDGES[state])
    while further := {new for old in reached - {"waiting"} for new in EDGES[old]} - reached:
        reached |= further
    return reached
