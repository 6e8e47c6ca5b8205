"""The routes for uploading and downloading files."""

from django.core.exceptions import ValidationError
from django.http import StreamingHttpResponse
from ninja import Router, Schema, Status

from agentops.api.auth import Request
from agentops.sdk.files import UNKNOWN_MEDIA_TYPE, FileJson
from agentops.tasks.files import access, downloads

router = Router(tags=["files"])

BYTES = {UNKNOWN_MEDIA_TYPE: {"schema": {"type": "string", "format": "binary"}}}


class FileOut(Schema):
    name: str
    media_type: str
    size: int
    sha256: str


@router.post("", response={201: FileOut}, openapi_extra={"requestBody": {"content": BYTES}})
def upload_file(request: Request, name: str) -> Status[FileJson]:
    """The body is the file itself, of up to 25 MB. Give the answer to a task as its `File`."""
    if request.content_type == "multipart/form-data":
        raise ValidationError("Send the file itself as the body, as `curl --data-binary` does.")
    return Status(201, access.upload(request.auth, name, request.content_type, request))


@router.get("/{sha256}", openapi_extra={"responses": {200: {"content": BYTES}}})
def download_file(request: Request, sha256: str, name: str = "") -> StreamingHttpResponse:
    """The content of a file that you have uploaded, or that a task which you see has."""
    return downloads.respond(request, access.find(request.auth, sha256), name or sha256)
