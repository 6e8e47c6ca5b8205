"""Uploads and downloads, through the whole ASGI application."""

import asyncio
import threading
from types import SimpleNamespace

import pytest
from django.conf import settings

from agentops import File
from agentops.sdk.files import MAX_FILE_BYTES
from audit.file_contents import CHUNK_BYTES
from audit.models import FileContent
from tests.api.conftest import detail
from tests.driving import run, start
from tests.files.samples import INVOICE, SCRIPT, declare_filing, upload
from tests.waiting import until

UPLOAD = "/api/v1/files?name=a.bin"
START = "/tasks/new/?workflow=filing"
MULTIPART = {"Content-Type": "multipart/form-data; boundary=x"}
NOBODY = SimpleNamespace(headers={})
MIB = 2**20


def signed_in(client, caller):
    client.force_login(caller.user)
    key = client.cookies[settings.SESSION_COOKIE_NAME].value
    return SimpleNamespace(headers={"Cookie": f"{settings.SESSION_COOKIE_NAME}={key}"})


def endless_post(web, who, url, **headers):
    """Returns the status, and how many MiB the server has asked for."""
    taken, sent = [], []

    async def receive():
        taken.append(MIB)
        return {"type": "http.request", "body": bytes(MIB), "more_body": True}

    async def send(message):
        sent.append(message)

    web.call(who, "POST", url, receive, send, **headers).result(60)
    return sent[0]["status"], len(taken)


def test_an_upload_starts_a_task_and_comes_back(api, web):
    declare_filing()
    path = "/api/v1/files?name=../invoice.pdf"
    uploaded = web.post(api.agent, path, INVOICE.read(), **{"Content-Type": "application/pdf"})
    assert uploaded.result(60).status_code == 201
    assert uploaded.result().json() == INVOICE.describe()

    input = {"document": uploaded.result().json()}
    assert api.agent.post("/tasks", {"workflow": "filing", "input": input}).status_code == 201
    download = web.get(api.reviewer, f"/files/{INVOICE.sha256}", name="März.pdf").result(60)
    assert download.content == INVOICE.read()
    assert download.headers["Content-Type"] == "application/octet-stream"
    assert download.headers["Content-Disposition"] == "attachment; filename*=utf-8''M%C3%A4rz.pdf"


def test_a_file_at_the_limit_is_taken(api, web):
    full = web.post(api.agent, UPLOAD, bytes(MAX_FILE_BYTES)).result(60)
    assert full.json()["sha256"] == File("a", bytes(MAX_FILE_BYTES)).sha256


def test_an_upload_past_the_limit_is_refused_before_the_rest_is_read(api, web):
    stated = {"Content-Length": str(MAX_FILE_BYTES + 1)}
    assert endless_post(web, api.agent, UPLOAD, **stated) == (413, 0)
    assert endless_post(web, api.agent, UPLOAD, **{"Transfer-Encoding": "chunked"}) == (413, 26)
    assert not FileContent.objects.exists()


def test_the_limit_rises_only_for_uploads_by_someone_known(api, web, cast, client):
    stated, chunked = {"Content-Length": str(3 * MIB)}, {"Transfer-Encoding": "chunked"}
    operator = signed_in(client, cast.operator)
    assert endless_post(web, NOBODY, UPLOAD, **stated) == (401, 0)
    assert endless_post(web, api.agent, "/api/v1/tasks", **stated) == (413, 0)
    assert endless_post(web, NOBODY, START, **stated, **MULTIPART) == (413, 0)
    assert endless_post(web, NOBODY, START, **chunked, **MULTIPART) == (413, 3)
    assert endless_post(web, operator, "/controls/breaker/", **stated, **MULTIPART) == (413, 0)
    assert endless_post(web, operator, START, **chunked, **MULTIPART) == (413, 28)


@pytest.mark.parametrize(
    ("name", "media_type", "error"),
    [
        ("..", "text/plain", "needs a name"),
        ("a", "nonsense", "a media type is like"),
        ("a", "multipart/form-data", "Send the file itself"),
    ],
)
def test_a_mistake_in_an_upload_is_named(api, name, media_type, error):
    response = api.agent.client.post(f"/api/v1/files?name={name}", b"x", media_type)
    assert error in detail(response, 422)


def test_curls_default_type_leaves_the_choice_to_the_name(api):
    kind = "application/x-www-form-urlencoded"
    response = api.agent.client.post("/api/v1/files?name=a.csv", b"a,b", kind)
    assert response.json()["media_type"] == "text/csv"


def test_stalled_transfers_hold_no_permit_and_a_download_is_streamed(api, web, cast):
    large = upload(cast.maker, File("large", bytes(3 * CHUNK_BYTES)))
    pieces, may_go_on = [], threading.Event()
    empty_body = [{"type": "http.request"}]

    async def stall():
        await asyncio.to_thread(may_go_on.wait, 60)
        return {"type": "http.disconnect"}

    async def ask():
        return empty_body.pop() if empty_body else await asyncio.Future()

    async def read_slowly(message):
        if message.get("body"):
            pieces.append(len(message["body"]))
            await stall()

    stalled = [web.call(api.maker, "POST", UPLOAD, stall) for _ in range(3)]
    stalled += [web.call(api.maker, "GET", f"/api/v1/files/{large['sha256']}", ask, read_slowly)]
    web.until_open("maker", 4)
    until(lambda: pieces)

    assert web.get(api.maker, "/tasks").result(60).status_code == 200
    trip = web.post(api.maker, "/api/v1/kill-switch/trip", {"reason": "a drill"})
    assert trip.result(60).status_code == 200
    assert sum(pieces) <= CHUNK_BYTES
    may_go_on.set()
    for request in stalled:
        request.result(60)
    assert sum(pieces) == large["size"]


@pytest.mark.parametrize(
    ("content", "asked_for", "sent_as"),
    [
        (INVOICE.read(), "application/pdf", "application/pdf"),
        (b"\x89PNG\r\n\x1a\n", "image/png", "image/png"),
        (b"\xff\xd8\xff\xe0", "image/jpeg", "image/jpeg"),
        (b"GIF89a", "image/gif", "image/gif"),
        (b"RIFF\n\0\0\0WEBP", "image/webp", "image/webp"),
        (INVOICE.read(), "", None),
        (INVOICE.read(), "image/png", None),
        (SCRIPT, "text/html", None),
        (SCRIPT, "application/pdf", None),
        (b"<svg>" + SCRIPT + b"</svg>", "image/svg+xml", None),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_the_console_shows_only_real_pdfs_and_images(cast, client, content, asked_for, sent_as):
    file = upload(cast.agent, File("a", content))
    run(start(declare_filing(), cast.agent, document=file))
    client.force_login(cast.reviewer.user)

    response = client.get(f"/files/{file['sha256']}/a.html", {"type": asked_for})

    assert response.getvalue() == content
    assert response["Content-Type"] == (sent_as or "application/octet-stream")
    assert response["Content-Disposition"].startswith("inline" if sent_as else "attachment")
    assert response["X-Content-Type-Options"] == "nosniff"
    assert response["Content-Security-Policy"].startswith("default-src 'none'; sandbox;")
