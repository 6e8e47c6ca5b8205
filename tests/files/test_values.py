"""`File` as a value: its name, its JSON, and how it passes through annotations."""

import hashlib
from dataclasses import dataclass
from typing import Any

import jsonschema
import pytest
from pydantic import BaseModel, Field

from agentops import File, tool
from agentops.sdk import files
from agentops.sdk.errors import DefinitionError, Unstorable
from agentops.sdk.values import UNTYPED, Codec
from tests.files.samples import INVOICE, SCAN


@dataclass
class Bill:
    number: str
    pdf: File


class Claim(BaseModel):
    receipts: list[File]
    original: File | None = Field(None, exclude=True)


class MemoryStore(dict):
    def save(self, contents, task_id):
        self.update(contents)

    def read(self, file, task_id):
        return self[file.sha256]


@pytest.fixture(autouse=True)
def store(monkeypatch):
    monkeypatch.setattr(files, "store", MemoryStore())
    return files.store


def test_its_json_describes_the_content_and_leaves_it_in_the_store(store):
    sha256 = hashlib.sha256(b"a,b").hexdigest()
    written = File("lines.CSV", b"a,b").to_json()
    assert written == {"name": "lines.CSV", "media_type": "text/csv", "size": 3, "sha256": sha256}
    assert store == {sha256: b"a,b"}


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (File, INVOICE),
        (File | None, INVOICE),
        (str | File, "none"),
        (File | Bill, Bill("1", INVOICE)),
        (dict[str, Any] | File, INVOICE),
        (list[File], [INVOICE, SCAN]),
        (set[File], {INVOICE, SCAN}),
        (list[File] | tuple[File, ...], (INVOICE, SCAN)),
        (dict[int, Bill], {1: Bill("1", SCAN)}),
        (Claim, Claim(receipts=[INVOICE], original=SCAN)),
    ],
)
def test_it_arrives_equal_and_readable(annotation, value, store):
    codec = Codec(annotation)
    stored = codec.store(value)
    assert codec.decode(stored) == value
    assert {file["sha256"] for file in files.files_in(stored)} == store.keys()


def test_without_an_annotation_it_arrives_as_json_that_a_file_parameter_takes():
    stored = UNTYPED.store({"scan": SCAN})
    assert stored == {"scan": SCAN.describe()}
    assert Codec(File).decode(stored["scan"]).read() == SCAN.read()


def test_a_model_writes_it_as_json_for_its_own_use():
    claim = Claim(receipts=[INVOICE])
    assert Claim.model_validate_json(claim.model_dump_json()).receipts[0].read() == INVOICE.read()


def test_it_cannot_be_a_key():
    with pytest.raises(Unstorable, match="cannot be the key"):
        Codec(dict[File, int]).store({INVOICE: 1})


def test_it_cannot_be_a_default():
    def send(form: File = INVOICE) -> None: ...

    with pytest.raises(DefinitionError, match="cannot be the default of form"):
        tool(send)


@pytest.mark.parametrize(
    "change",
    [{"size": -1}, {"size": True}, {"sha256": "abc"}, {"content": "x"}, {"name": ".."}],
)
def test_json_that_is_not_a_files_is_refused(change):
    with pytest.raises(Unstorable, match="a file"):
        Codec(File).decode(INVOICE.describe() | change)


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("../../etc/passwd", "passwd"),
        ("C:\\Users\\ana\\bill.pdf", "bill.pdf"),
        ("bill\u202efdp.exe", "bill_fdp.exe"),
        ("a\r\nSet-Cookie: b\x00\ud800", "a__Set-Cookie: b__"),
        (" Rechnung März.pdf ", "Rechnung März.pdf"),
    ],
)
def test_a_name_loses_its_folders_and_unprintable_characters(given, name):
    assert File(given, b"").name == name
    assert File.from_json(INVOICE.describe() | {"name": given}).name == name


def test_a_media_type_loses_its_parameters():
    assert File("a", b"", "Text/CSV; charset=utf-8").media_type == "text/csv"


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (("a" * 256, b""), "up to 255 characters"),
        (("folder/", b""), "needs a name"),
        (("a.txt", "text"), "content is bytes; got str"),
        (("a.txt", b"", "text/html\r\nX: y"), "a media type is like"),
    ],
)
def test_a_mistake_is_named(arguments, error):
    with pytest.raises((TypeError, ValueError), match=error):
        File(*arguments)


def test_the_limit_is_25_mb():
    assert File("full", bytes(files.MAX_FILE_BYTES)).size == 25 * 1024 * 1024
    with pytest.raises(ValueError, match="up to 25 MB"):
        File("over", bytes(files.MAX_FILE_BYTES + 1))


def test_a_tools_schema_describes_the_json():
    @tool
    def archive(bill: Bill, scan: File | None = None) -> None: ...

    arguments = UNTYPED.encode({"bill": Bill("1", INVOICE), "scan": SCAN})
    validator = jsonschema.Draft202012Validator(archive.signature.json_schema())
    assert validator.is_valid(arguments)
    assert not validator.is_valid(arguments | {"scan": "scan.png"})
