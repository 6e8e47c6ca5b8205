"""`File`: a document that is an argument, a result or an input, and is kept outside their JSON.

1. `File(name, content)` holds its content in memory.
2. When it is written as JSON, the content goes to the `store`. The JSON has only the name, the
   media type, the size and the SHA-256.
3. A `File` that is made from such JSON has no content. `read` asks the store for it, and the store
   decides whether the running task may have it.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any, Protocol, TypedDict, TypeGuard, final

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic_core import PydanticSerializationUnexpectedValue, core_schema

from agentops.sdk.context import active_step, active_task
from agentops.sdk.errors import FileUnavailable, InvalidArguments, Unstorable

MAX_FILE_BYTES = 25 * 1024 * 1024
MAX_NAME_CHARS = 255
SHA256 = re.compile(r"[0-9a-f]{64}")
MEDIA_TYPE = re.compile(r"[a-z0-9][a-z0-9!#$&^_.+-]{0,126}/[a-z0-9][a-z0-9!#$&^_.+-]{0,126}")
UNKNOWN_MEDIA_TYPE = "application/octet-stream"
# Not the module `mimetypes`: its answers differ between machines, and a replay must get the same.
MEDIA_TYPES_BY_SUFFIX = {
    ".csv": "text/csv",
    ".docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    ".eml": "message/rfc822",
    ".gif": "image/gif",
    ".htm": "text/html",
    ".html": "text/html",
    ".jpeg": "image/jpeg",
    ".jpg": "image/jpeg",
    ".json": "application/json",
    ".md": "text/markdown",
    ".pdf": "application/pdf",
    ".png": "image/png",
    ".svg": "image/svg+xml",
    ".tif": "image/tiff",
    ".tiff": "image/tiff",
    ".txt": "text/plain",
    ".webp": "image/webp",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".xml": "application/xml",
    ".zip": "application/zip",
}
# Control characters, formatting ones such as a right-to-left override, surrogates and line breaks.
UNPRINTABLE_CATEGORIES = {"Cc", "Cf", "Cs", "Zl", "Zp"}
MAX_FILES_SHOWN = 20
TOO_LARGE = f"a file may have up to 25 MB ({MAX_FILE_BYTES:,} bytes)"
NOT_A_FILE = "a file is a File, or the JSON of one, with name, media_type, size and sha256"


class FileJson(TypedDict):
    """A file as steps, approvals and events hold it."""

    name: str
    media_type: str
    size: int
    sha256: str


class Store(Protocol):
    """Where the content of files is kept. `task_id` is None outside a task."""

    def save(self, contents: Mapping[str, bytes], task_id: str | None) -> None:
        """Keep these contents, which are given by their SHA-256."""

    def read(self, file: "File", task_id: str | None) -> bytes:
        """Return a file's content. Raises FileUnavailable."""


# AgentOps sets this when it starts. It is None where an app's code runs by itself.
store: Store | None = None


@final
class File:
    """A document of up to 25 MB: `File("invoice.pdf", content)`."""

    __slots__ = ("_content", "_json", "_task_id")

    def __init__(self, name: str, content: bytes, media_type: str | None = None) -> None:
        """Without a media type, the name's ending chooses one. Raises TypeError and ValueError."""
        if not isinstance(content, bytes | bytearray | memoryview):
            raise TypeError(f"a file's content is bytes; got {type(content).__name__}")
        name, size = clean_name(name), memoryview(content).nbytes
        if size > MAX_FILE_BYTES:
            raise Unstorable(f"{TOO_LARGE}; {name} has {size:,}")
        self._content: bytes | None = bytes(content)
        self._task_id: str | None = None
        self._json = FileJson(
            name=name,
            media_type=clean_media_type(media_type, name),
            size=size,
            sha256=hashlib.sha256(self._content).hexdigest(),
        )

    @classmethod
    def from_json(cls, value: object) -> "File":
        """Return the file that this JSON names. Raises ValueError."""
        if not is_file(value):
            raise ValueError(NOT_A_FILE)
        file, name = cls.__new__(cls), clean_name(value["name"])
        file._content = None
        # A tool may hand the file to a thread of its own, which does not know the running task.
        file._task_id = _running_task_id()
        file._json = FileJson(
            name=name,
            media_type=clean_media_type(value["media_type"], name),
            size=value["size"],
            sha256=value["sha256"],
        )
        return file

    @property
    def name(self) -> str:
        return self._json["name"]

    @property
    def media_type(self) -> str:
        return self._json["media_type"]

    @property
    def size(self) -> int:
        """The length of the content, in bytes."""
        return self._json["size"]

    @property
    def sha256(self) -> str:
        """The digest of the content, in hex."""
        return self._json["sha256"]

    def read(self) -> bytes:
        """Return the content. Raises FileUnavailable if it is gone, or is another team's."""
        if self._content is not None:
            return self._content
        if store is None:
            raise FileUnavailable(f"{self.name} cannot be read, because AgentOps is not running")
        return store.read(self, _running_task_id() or self._task_id)

    def describe(self) -> FileJson:
        """Return the file's JSON, without storing its content."""
        return self._json.copy()

    def to_json(self) -> FileJson:
        """Store the content if need be, and return the file's JSON."""
        save([self])
        return self.describe()

    def __eq__(self, other: object) -> bool:
        return self._json == other._json if isinstance(other, File) else NotImplemented

    def __hash__(self) -> int:
        return hash((self.name, self.sha256))

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<File {self.name!r}, {self.media_type}, {self.size:,} bytes, {self.sha256[:12]}>"

    @classmethod
    def __get_pydantic_core_schema__(
        cls, source: object, handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        serializer = core_schema.plain_serializer_function_ser_schema(_serialize, info_arg=True)
        return core_schema.no_info_plain_validator_function(_validate, serialization=serializer)

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: core_schema.CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        return {
            "type": "object",
            "title": "File",
            "description": "A stored file. Pass on all four fields just as you got them.",
            "properties": {
                "name": {"type": "string"},
                "media_type": {"type": "string"},
                "size": {"type": "integer"},
                "sha256": {"type": "string"},
            },
            "required": list(FileJson.__annotations__),
            "additionalProperties": False,
        }


def save(files: Iterable[File]) -> None:
    """Store the content of those files that have it in memory, all in one transaction."""
    contents = {file.sha256: file._content for file in files if file._content is not None}
    if contents and store is not None:
        store.save(contents, _running_task_id())


def is_file(value: object) -> TypeGuard[FileJson]:
    """Return whether this JSON has the shape of a file's. The file need not exist."""
    return (
        isinstance(value, dict)
        and value.keys() == FileJson.__required_keys__
        and all(isinstance(value[key], str) for key in ("name", "media_type", "sha256"))
        and type(value["size"]) is int
        and 0 <= value["size"] <= MAX_FILE_BYTES
        and SHA256.fullmatch(value["sha256"]) is not None
    )


def files_in(value: object) -> Iterator[FileJson]:
    """Yield the JSON of each file in this JSON, at any depth."""
    if is_file(value):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, dict | list):
                yield from files_in(item)


def clean_name(name: str) -> str:
    """Return a name without its folders, and with "_" for each unprintable character.

    So a tool can use it in a path or a header. Raises TypeError and ValueError.
    """
    if not isinstance(name, str):
        raise TypeError(f"a file's name is text; got {type(name).__name__}")
    cleaned = name.replace("\\", "/").rpartition("/")[2].strip()
    if len(cleaned) > MAX_NAME_CHARS:
        raise ValueError(f"a file's name may have up to {MAX_NAME_CHARS} characters")
    if not cleaned.strip("."):
        raise ValueError(f"a file needs a name such as 'invoice.pdf'; got {name[:50]!r}")
    if cleaned.isprintable():
        return cleaned
    return "".join(
        "_" if unicodedata.category(character) in UNPRINTABLE_CATEGORIES else character
        for character in cleaned
    )


def clean_media_type(media_type: str | None, name: str) -> str:
    """Return a media type in lower case and without parameters, or else the name's usual one.

    Raises ValueError.
    """
    if not media_type:
        return MEDIA_TYPES_BY_SUFFIX.get(PurePosixPath(name).suffix.lower(), UNKNOWN_MEDIA_TYPE)
    cleaned = str(media_type).partition(";")[0].strip().lower()
    if not MEDIA_TYPE.fullmatch(cleaned):
        raise ValueError(f"a media type is like 'application/pdf'; got {str(media_type)[:50]!r}")
    return cleaned


def _running_task_id() -> str | None:
    """Return the id of the task whose tool or workflow runs in this thread, if one does."""
    if step := active_step.get(None):
        return step.task_id
    find_task = active_task.get(None)
    return find_task()[0] if find_task else None


def _validate(value: object) -> File:
    return value if isinstance(value, File) else File.from_json(value)


def _serialize(value: object, info: core_schema.SerializationInfo) -> File | FileJson:
    if not isinstance(value, File):
        # This makes a union try its next member.
        raise PydanticSerializationUnexpectedValue(NOT_A_FILE)
    # `plain_json` writes the File itself, so that it can store all the files of a value together.
    return value.to_json() if info.mode_is_json() else value


def as_evidence(given: Iterable[File] | File | None) -> list[File]:
    """Return the files to show with one call. Raises InvalidArguments."""
    files = list(given) if isinstance(given, Iterable) else [given] if given else []
    for file in files:
        if not isinstance(file, File):
            raise InvalidArguments(f"evidence is a list of File; got a {type(file).__name__}.")
    if len(files) > MAX_FILES_SHOWN:
        raise InvalidArguments(f"A call can have up to {MAX_FILES_SHOWN} files as evidence.")
    return files
