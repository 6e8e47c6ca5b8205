"""A dump is whole or absent, and so is a restore. tests/packages has the commands end to end."""

import os
import stat
import subprocess
from uuid import uuid4

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from agentops.stack import binaries
from agentops.stack.dumps import Database
from agentops.stack.errors import StackError
from tests.servers import HOME

TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
NOTES = "CREATE TABLE notes AS SELECT md5(n::text) AS text FROM generate_series(1, 20000) AS n"
COUNT = "SELECT count(*) FROM notes"


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def new_database():
    name = f"dumps_{uuid4().hex}"
    sql(HOME.embedded_database_url(), f"CREATE DATABASE {name}")
    return make_conninfo(HOME.embedded_database_url(), dbname=name)


@pytest.fixture(scope="module")
def source(servers):
    sql(url := new_database(), NOTES)
    return url


@pytest.fixture(scope="module")
def dump(source, tmp_path_factory):
    Database(source).dump(file := tmp_path_factory.mktemp("dumps") / "notes.dump")
    return file


@pytest.fixture
def target(servers):
    return new_database()


def test_a_dump_is_private_and_comes_back_with_what_follows_it(dump, target):
    assert list(dump.parent.iterdir()) == [dump]
    assert stat.S_IMODE(dump.stat().st_mode) == 0o600
    assert Database(target).tables_in(dump) == {"notes"}
    Database(target).restore(dump, then="INSERT INTO notes VALUES ('restored');")
    assert sql(target, COUNT) == [(20001,)]


@pytest.mark.parametrize(
    ("damage", "then", "cause"),
    [
        (lambda whole: b"", "", "cannot be read as a backup"),
        (lambda whole: b"SELECT 1;\n" * 100, "", "cannot be read as a backup"),
        (lambda whole: whole[:-300], "", "Nothing was restored.*end of file"),
        (lambda whole: whole[:-9000] + bytes(20) + whole[-8980:], "", "Nothing was restored"),
        (lambda whole: whole, "SELECT 1 / 0;", "Nothing was restored.*division by zero"),
    ],
    ids=["empty", "text", "cut short", "changed", "what follows fails"],
)
def test_a_restore_that_fails_leaves_nothing(dump, target, tmp_path, damage, then, cause):
    (file := tmp_path / "bad.dump").write_bytes(damage(dump.read_bytes()))
    with pytest.raises(StackError, match=cause):
        Database(target).restore(file, then)
    assert sql(target, TABLES) == []


def test_a_restore_changes_no_table_that_is_there(dump, source):
    with pytest.raises(StackError, match="already exists"):
        Database(source).restore(dump, then="")
    assert sql(source, COUNT) == [(20000,)]


def test_a_dump_that_fails_leaves_no_file(target, tmp_path):
    sql(target, f"{NOTES}; REVOKE ALL ON notes FROM agentops")
    with pytest.raises(StackError, match=r"No backup was written.*permission denied"):
        Database(target).dump(tmp_path / "notes.dump")
    assert list(tmp_path.iterdir()) == []


def test_a_folder_that_is_missing(source, tmp_path):
    with pytest.raises(StackError, match="cannot be written: No such file"):
        Database(source).dump(tmp_path / "missing" / "notes.dump")


def test_the_password_is_on_no_command_line(source, target, tmp_path, monkeypatch):
    lines, start = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda argv, **more: lines.append(str(argv)) or start(argv, **more)
    )
    Database(source).dump(tmp_path / "notes.dump")
    Database(target).restore(tmp_path / "notes.dump", then="")
    assert sum("--dbname" in line for line in lines) == 2
    assert HOME.secret("postgres") not in str(lines)


@pytest.mark.parametrize(("version", "is_used"), [("18.1", True), ("15.18", False)])
def test_a_client_on_the_path_must_have_the_servers_version(
    tmp_path, monkeypatch, version, is_used
):
    (program := tmp_path / "pg_dump").write_text(
        f"#!/bin/sh\necho 'pg_dump (PostgreSQL) {version}'"
    )
    program.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert (binaries.postgres_client("pg_dump", 18) == program) is is_used
