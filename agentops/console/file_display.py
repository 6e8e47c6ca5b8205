"""Puts files into pages: as a link, or as a document that is shown in place."""

from collections.abc import Iterable
from dataclasses import dataclass

from django.template.defaultfilters import filesizeformat
from django.urls import reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.translation import gettext

from agentops.accounts.callers import Caller
from agentops.guards.invisible_characters import reveal
from agentops.sdk.files import FileJson, is_file
from agentops.sdk.values import Json, digest
from agentops.tasks.files import access, downloads
from audit.models import FileContent


@dataclass(frozen=True)
class Document:
    """One file, as `files/_documents.html` shows it."""

    file: FileJson
    # Why it cannot be shown, if that is known.
    problem: str = ""

    @property
    def id(self) -> str:
        """The same in every rendering, so that a refresh of the page leaves the document alone."""
        return f"document-{digest([self.file, self.problem])[:16]}"

    @property
    def is_pdf(self) -> bool:
        return self.file["media_type"] == downloads.PDF

    @property
    def is_image(self) -> bool:
        return self.file["media_type"] in downloads.FIRST_BYTES and not self.is_pdf

    @property
    def url(self) -> str:
        return _url(self.file)

    @property
    def download_url(self) -> str:
        return _download_url(self.file)


def documents(caller: Caller, files: Iterable[Json], *, folded: bool) -> list[Document]:
    """Return each file once, with what keeps it from being shown.

    Folded ones are not looked up, because a table may have some in each row. Their frames say
    what is wrong once they are opened.
    """
    distinct = list({digest(file): file for file in files if is_file(file)}.values())
    if folded or not distinct:
        return [Document(file) for file in distinct]
    visible = access.visible(caller, {file["sha256"] for file in distinct})
    stored = FileContent.objects.filter(pk__in=visible).values_list("pk", flat=True)
    problems = dict.fromkeys(visible, str(access.GONE)) | dict.fromkeys(stored, "")
    unknown = gettext("There is no such file, or it belongs to work that you cannot see.")
    return [Document(file, problems.get(file["sha256"], unknown)) for file in distinct]


def link(file: FileJson) -> SafeString:
    """Return a link with the file's name, and its size."""
    return format_html(
        '<a class="file" href="{}">{}</a> <span class="quiet">{}</span>',
        _url(file),
        reveal(downloads.safe_name(file["name"])),
        filesizeformat(file["size"]),
    )


def _download_url(file: FileJson) -> str:
    """Return the address at which a browser saves the file."""
    return reverse("file", args=[file["sha256"], downloads.safe_name(file["name"])])


def _url(file: FileJson) -> str:
    """Return the address at which a browser shows a PDF or an image, and saves any other file."""
    is_shown = file["media_type"] in downloads.FIRST_BYTES
    return _download_url(file) + (f"?type={file['media_type']}" if is_shown else "")
