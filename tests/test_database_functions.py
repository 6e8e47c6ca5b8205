"""The files in the sql folders are the current text of what the migrations have made."""

import re

from django.db import connection, transaction

from tests.database_functions import definitions_in
from tests.installation import PROJECT

FILES = sorted([*PROJECT.glob("agentops/*/sql/*.sql"), *PROJECT.glob("audit/sql/*.sql")])


def defined_by(scripts):
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("CREATE SCHEMA scratch; SET LOCAL search_path = scratch, public")
        for script in scripts:
            cursor.execute(script)
        found = definitions_in("scratch")
        transaction.set_rollback(True)
    return found


def test_the_migrated_database_matches_the_files(db, migrated_definitions):
    assert defined_by(file.read_text() for file in FILES) == migrated_definitions


def test_a_file_that_is_changed_without_a_migration_is_noticed(db, migrated_definitions):
    changed = defined_by(file.read_text().replace("'halted'", "'admitted'") for file in FILES)
    different = [name for name, text in changed.items() if text != migrated_definitions[name]]
    assert different == ["agentops_admit"]


def test_each_file_holds_the_one_function_that_it_is_named_for():
    for file in FILES:
        assert re.findall(r"CREATE FUNCTION (\w+)", file.read_text()) == [file.stem]
