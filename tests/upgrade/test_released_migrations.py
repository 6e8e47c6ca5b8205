"""An installation never runs a migration twice, so an edit to a released one would not reach it."""

import hashlib
from pathlib import Path

import pytest

from tests.installation import PROJECT

# As `sha256sum` prints them. They are recorded, so that this needs no git history.
RECORDED = Path(__file__).with_name("released_migrations.sha256").read_text().splitlines()
CHECKSUMS = {path: checksum for checksum, path in map(str.split, RECORDED)}


def checksum_of(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


@pytest.mark.parametrize("path", CHECKSUMS)
def test_a_released_migration_is_unchanged(path):
    checksum = checksum_of(PROJECT / path)
    assert checksum == CHECKSUMS[path], "Put the file back as it was, and add a new migration."
