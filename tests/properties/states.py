"""Checks every change of state that PostgreSQL commits against the transitions that Task declares.

A trigger notes each write, and whether one of the two database functions made it.

- Python may make several transitions in memory and then write once. So each transition is noted as
  it is made. A write is right if the transitions since the last write lead exactly from the stored
  state to the new one.
- A database function makes no transition in memory. Its write is right if it is one of the moves
  that FUNCTION_MOVES lists for that function.
"""

from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass

import psycopg
from django.db import connection
from django_fsm.signals import post_transition

from agentops.tasks.models import Task

# The target of each declared transition, by its name and its source.
DECLARED = {
    (edge.name, str(edge.source)): str(edge.target)
    for edge in Task._meta.get_field("state").get_all_transitions(Task)
}
# A move is one transition, or two that the function stores in one write.
FUNCTION_MOVES = {
    # The last is what Task.proceed does for a task that is planning.
    "agentops_admit": [["plan"], ["execute"], ["roll_back"], ["prepare", "execute"]],
    # The last is what Task.move_to_error does for a task that is ready.
    "agentops_record": [["execute"], ["stumble"], ["execute", "stumble"]],
}
# Writes and transitions take their numbers from one sequence, which puts them in order.
WATCH = """
    CREATE TABLE test_state_write (number serial, task uuid, old text, new text, function text);
    CREATE FUNCTION test_note_write() RETURNS trigger LANGUAGE plpgsql AS $$
    DECLARE
        stack text;
    BEGIN
        GET DIAGNOSTICS stack = PG_CONTEXT;
        INSERT INTO test_state_write (task, old, new, function) VALUES (
            NEW.id, coalesce(OLD.state, 'idle'), NEW.state,
            substring(stack FROM 'function (agentops_admit|agentops_record)[(]')
        );
        RETURN NULL;
    END $$;
    CREATE TRIGGER test_note_insert AFTER INSERT ON tasks_task FOR EACH ROW
        WHEN (NEW.state <> 'idle') EXECUTE FUNCTION test_note_write();
    CREATE TRIGGER test_note_update AFTER UPDATE ON tasks_task FOR EACH ROW WHEN (
        OLD.state <> NEW.state
        -- No transition explains a change to a task that has ended, so it is reported too.
        OR OLD.finished_at IS NOT NULL
        AND (OLD.result, OLD.error, OLD.finished_at)
            IS DISTINCT FROM (NEW.result, NEW.error, NEW.finished_at)
    ) EXECUTE FUNCTION test_note_write()
"""
NEXT_NUMBER = "SELECT nextval('test_state_write_number_seq')"
WRITES = "SELECT number, old, new, function FROM test_state_write WHERE task = %s ORDER BY number"


@dataclass(frozen=True)
class Write:
    number: int
    old: str
    new: str
    # None if Python made it.
    function: str | None

    def __str__(self):
        return f"{self.function or 'Python'}: {self.old} -> {self.new}"


@dataclass(frozen=True)
class Transition:
    number: int
    # The object in memory. A task has many, and not all of them are saved.
    copy: Task
    name: str
    source: str


class Watcher:
    def __init__(self, own_connection):
        self._own_connection = own_connection
        self._transitions = defaultdict(list)

    def note_transition(self, instance, name, source, **_):
        (number,) = self._own_connection.execute(NEXT_NUMBER).fetchone()
        self._transitions[instance.pk].append(Transition(number, instance, name, str(source)))

    def writes(self, task):
        return [Write(*row) for row in self._own_connection.execute(WRITES, [task.pk])]

    def wrong_writes(self, task):
        """Describes each write of the task that the declared transitions do not account for."""
        wrong, previous = [], 0
        for write in self.writes(task):
            if write.function:
                moves = FUNCTION_MOVES[write.function]
            else:
                moves = self._moves_in_memory(task, write, after=previous)
            if not any(follow(write.old, move) == write.new for move in moves):
                wrong.append(str(write))
            previous = write.number
        return wrong

    def _moves_in_memory(self, task, write, after):
        """What each copy of the task did before this write, if it began in the stored state."""
        by_copy = defaultdict(list)
        for transition in self._transitions[task.pk]:
            if after < transition.number < write.number:
                by_copy[id(transition.copy)].append(transition)
        up_to_date = [made for made in by_copy.values() if made[0].source == write.old]
        return [[transition.name for transition in made] for made in up_to_date]


def follow(state, move):
    """The state that these transitions lead to, or None if one is not declared from where it is."""
    for name in move:
        state = DECLARED.get((name, state))
    return state


@contextmanager
def watching():
    # Django's connection would be taken from the pool in the engine's threads, and stay taken.
    address = {name.lower(): connection.settings_dict[name] for name in ("HOST", "PORT", "USER")}
    address["password"] = connection.settings_dict["PASSWORD"]
    with psycopg.connect(
        dbname=connection.settings_dict["NAME"], autocommit=True, **address
    ) as own:
        own.execute(WATCH)
        watcher = Watcher(own)
        post_transition.connect(watcher.note_transition, sender=Task)
        try:
            yield watcher
        finally:
            post_transition.disconnect(watcher.note_transition, sender=Task)
            own.execute("DROP FUNCTION test_note_write CASCADE; DROP TABLE test_state_write")
