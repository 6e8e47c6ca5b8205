"""Takes uploads, and decides which files a caller may see and give to a task.

A caller sees a file if they have uploaded it, or if a task that they see has made it or was given
it. To them, any other file does not exist.
"""

from collections.abc import Collection
from tempfile import SpooledTemporaryFile
from typing import IO, Protocol

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Exists, OuterRef, Q
from django.utils.translation import gettext, gettext_lazy

from agentops.accounts.callers import Caller, Permission
from agentops.exceptions import NotFound
from agentops.files.models import Supply, add_supplies
from agentops.sdk import files
from agentops.sdk.files import FileJson
from agentops.sdk.values import Json
from agentops.tasks import selectors
from agentops.tasks.models import Task
from audit import file_contents
from audit.models import FileContent

GONE = gettext_lazy("This file is no longer stored. It has been archived, or its time was up.")
# What browsers and curl send when they do not know the type.
VAGUE_MEDIA_TYPES = (files.UNKNOWN_MEDIA_TYPE, "application/x-www-form-urlencoded")


class Readable(Protocol):
    """A request, an uploaded file or an open file."""

    def read(self, size: int, /) -> bytes: ...


def upload(caller: Caller, name: str, media_type: str | None, source: Readable) -> FileJson:
    """Store a file as the caller's, and return its JSON. Raises ValidationError."""
    caller.require(Permission.SUBMIT)
    # The content is read twice, because its digest has to be known before it is stored.
    with SpooledTemporaryFile(file_contents.CHUNK_BYTES) as copy:
        try:
            name = files.clean_name(name)
            stated_type = None if media_type in VAGUE_MEDIA_TYPES else media_type
            media_type = files.clean_media_type(stated_type, name)
            size = _copy_within_limit(source, copy)
        except ValueError as error:
            refusal = gettext("The file is refused: {error}.")
            raise ValidationError(refusal.format(error=error)) from None
        copy.seek(0)
        sha256 = file_contents.digest_of(copy)
        with transaction.atomic():
            file_contents.save({sha256: copy})
            if caller.user:
                Supply.objects.get_or_create(sha256=sha256, uploader=caller.user)
    return FileJson(name=name, media_type=media_type, size=size, sha256=sha256)


def find(caller: Caller, sha256: str) -> FileContent:
    """Return the content of a file that the caller may see. Raises NotFound."""
    if not (files.SHA256.fullmatch(sha256) and visible(caller, [sha256])):
        raise NotFound(gettext("There is no such file."))
    if content := FileContent.objects.filter(pk=sha256).first():
        return content
    raise NotFound(str(GONE))


def visible(caller: Caller, digests: Collection[str]) -> set[str]:
    """Return those of the files that the caller may see, whether or not they are still stored."""
    if caller.has_server_authority:
        return set(digests)
    seen = Q(Exists(selectors.visible_tasks(caller).filter(pk=OuterRef("task"))))
    if caller.user:
        seen |= Q(uploader=caller.user)
    supplies = Supply.objects.filter(seen, sha256__in=digests)
    return set(supplies.values_list("sha256", flat=True).distinct())


def give_to_task(caller: Caller, task: Task, value: Json) -> None:
    """Let a task and its team have the files in JSON from the caller, in the caller's transaction.

    Raises ValidationError if it names a file that the caller may not see.
    """
    named = list(files.files_in(value))
    if not named:
        return
    sizes = file_contents.lock(visible(caller, {file["sha256"] for file in named}))
    for file in named:
        if sizes.get(file["sha256"]) != file["size"]:
            refusal = gettext(
                "There is no file {name!r} with this SHA-256 and size. "
                "Upload it first. An upload that is not used is deleted after a day."
            )
            raise ValidationError(refusal.format(name=file["name"][:100]))
    _supply(task, sizes)


def pass_on(task: Task, value: Json) -> None:
    """Let a task that continues another have the files in this JSON, so that they are kept for it.

    Only a file of its own team and submitter is passed on, so nobody gets to see a further one.
    """
    digests = {file["sha256"] for file in files.files_in(value)}
    same_owner = Q(task__team=task.team, task__submitted_by=task.submitted_by_id)
    own = Supply.objects.filter(
        same_owner, sha256__in=digests, task__isnull=False, task__dry_run_of=None
    )
    _supply(task, set(own.values_list("sha256", flat=True).distinct()))


def _supply(task: Task, digests: Collection[str]) -> None:
    add_supplies(digests, task=task, team=task.team)


def lend(caller: Caller, arguments: Json) -> None:
    """Let a host read the files in the arguments of a call that it has claimed."""
    digests = {file["sha256"] for file in files.files_in(arguments)}
    add_supplies(digests, uploader=caller.user)


def _copy_within_limit(source: Readable, copy: IO[bytes]) -> int:
    """Copy a stream, and return its size. Raises ValueError as soon as it is too large."""
    while data := source.read(file_contents.CHUNK_BYTES):
        copy.write(data)
        if copy.tell() > files.MAX_FILE_BYTES:
            raise ValueError(files.TOO_LARGE)
    return copy.tell()
