"""Copies the files that archived events name into a zip file beside their archive, and back.

Each member of the zip file is named by its SHA-256. The archive's signed row has the digest of the
whole zip file.
"""

import tempfile
from collections.abc import Collection
from zipfile import BadZipFile, ZipFile

from django.core.files import File

from audit import archives, file_contents
from audit.findings import Finding
from audit.format import Invalid
from audit.models import Archive, FileContent, FileMention
from audit.now import Now


def write(archive_name: str, event_ids: Collection[int]) -> str:
    """Store the files that these events name, and read them back. Raises Invalid.

    Returns the SHA-256 of the zip file, or "" if they name none.
    """
    contents = list(FileContent.objects.filter(pk__in=_named_by(event_ids)).order_by("pk"))
    if not contents:
        return ""
    name = _zip_name(archive_name)
    # One of this name was left by a crash.
    archives.storage().delete(name)
    with tempfile.TemporaryFile() as file:
        with ZipFile(file, "w") as zipped:
            for content in contents:
                with zipped.open(content.sha256, "w") as member:
                    member.writelines(file_contents.chunks_of(content))
        file.seek(0)
        archives.storage().save(name, File(file))
    _read_back(name, contents)
    return archives.file_digest(name)


def release(event_ids: Collection[int]) -> None:
    """Have pruning look at the files of these events, in the transaction that deletes them."""
    digests = file_contents.lock(_named_by(event_ids))
    FileContent.objects.filter(pk__in=digests, check_at=None).update(check_at=Now())


def check(archive: Archive) -> None:
    """Raise Invalid if the zip file of a genuine archive is missing or changed."""
    is_kept = archive.files_sha256 and not archive.is_destroyed
    if is_kept and archives.file_digest(_zip_name(archive.name)) != archive.files_sha256:
        raise Invalid(Finding.ARCHIVE_FILES_CHANGED(archive=archive))


def load(archive: Archive) -> None:
    """Put the files of a genuine archive back in the database. Raises Invalid."""
    if not archive.files_sha256:
        return
    check(archive)
    with archives.storage().open(_zip_name(archive.name)) as file, ZipFile(file) as zipped:
        for sha256 in zipped.namelist():
            with zipped.open(sha256) as member:
                file_contents.save({sha256: member})


def delete(archive_name: str) -> None:
    """Delete an archive's zip file, if it has one."""
    archives.storage().delete(_zip_name(archive_name))


def _named_by(event_ids: Collection[int]) -> set[str]:
    return set(FileMention.objects.filter(event_id__in=event_ids).values_list("sha256", flat=True))


def _read_back(name: str, contents: list[FileContent]) -> None:
    try:
        with archives.storage().open(name) as file, ZipFile(file) as zipped:
            for content in contents:
                with zipped.open(content.sha256) as member:
                    if file_contents.digest_of(member) != content.sha256:
                        raise Invalid(f"The file {content} does not match its SHA-256 in {name}.")
    except (BadZipFile, KeyError, OSError) as error:
        raise Invalid(f"The archive {name} cannot be used: {error}") from None


def _zip_name(archive_name: str) -> str:
    """Return the name of the zip file that goes with an archive."""
    return f"{archive_name.removesuffix('.jsonl.gz')}.files.zip"
