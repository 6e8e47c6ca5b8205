"""What a URL in an error may not leak."""

import asyncio
import json
import logging
import socket
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import httpx
import pytest
import requests
import urllib3

from agentops import Permanent, single_request, tool
from agentops.sdk.errors import describe_error
from agentops.sdk.http.url_masking import mask_urls
from agentops.site import log_formatters
from agentops.tasks.models import Attempt, Step
from tests.audit.conftest import bodies, whole_trail
from tests.driving import begin, run, run_through_timers, start_calling

SECRET = "s3cr3t"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("for url 'https://a.example/hooks/x'", "for url 'https://a.example/[redacted]'"),
        ("https://a.example:8443?sig=x failed", "https://a.example:8443/[redacted] failed"),
        ("(at https://a.example/#x).", "(at https://a.example/[redacted])."),
        ("https://key@a.example", "https://[redacted]@a.example"),
        ("redis://:p@ss@[::1]:6379/0", "redis://[redacted]@[::1]:6379/[redacted]"),
        ("postgres://app:pa/ss@db/main", "postgres://[redacted]"),
        ("'https://a.example/it's/x', 404", "'https://a.example/[redacted]', 404"),
        (
            '{"at":"https:\\/\\/a.example\\/x","n":1}',
            '{"at":"https:\\/\\/a.example/[redacted]","n":1}',
        ),
        ("for url 'https://a.example/P('a')?key=k'", "for url 'https://a.example/[redacted]'"),
        ("with url: /s?q=O'Brien&key=k (Caused by", "with url: [redacted] (Caused by"),
        ("""Invalid URL "/P('a')?key=k": No scheme""", 'Invalid URL "[redacted]": No scheme'),
        ("no scheme in a.example/P('a')?key=k", "no scheme in a.example/[redacted]"),
        ("Failed to parse: 'app:pa' is not a valid", "Failed to parse: [redacted] is not a valid"),
        ("Invalid port: 'pa'", "Invalid port: '[redacted]'"),
        ("not a URL: a.example/hooks/x", "not a URL: a.example/[redacted]"),
        ("https://a.example/ is down", "https://a.example/ is down"),
        ("no such file: /srv/a.txt, file:///srv/b", "no such file: /srv/a.txt, file:///srv/b"),
    ],
)
def test_a_url_keeps_its_scheme_host_and_port(text, shown):
    assert mask_urls(text) == shown
    assert mask_urls(shown) == shown


def by_httpx(url):
    httpx.post(url, verify=False).raise_for_status()


def by_requests(url):
    requests.post(url).raise_for_status()


def by_urllib3(url):
    urllib3.request("GET", url, retries=urllib3.Retry(1, status_forcelist=[404]))


def by_urllib(url):
    urllib.request.urlopen(url)


def by_aiohttp(url):
    async def get():
        async with aiohttp.request("GET", url, raise_for_status=True):
            pass

    asyncio.run(get())


class NotFound(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(404)

    do_POST = do_GET

    def log_message(self, *_): ...


@pytest.fixture
def hosts(monkeypatch):
    """A server that answers 404, and a port that refuses connections."""
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), NotFound) as server, socket.socket() as closed:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        closed.bind(("127.0.0.1", 0))
        ports = {"404": server.server_port, "closed": closed.getsockname()[1]}
        yield {name: f"127.0.0.1:{port}" for name, port in ports.items()}
        server.shutdown()


@pytest.mark.parametrize("client", [by_httpx, by_requests, by_urllib3, by_urllib, by_aiohttp])
@pytest.mark.parametrize(
    "url",
    [
        "http://{404}/hooks/s3cr3t?sig=s3cr3t#s3cr3t",
        "http://{closed}/hooks/s3cr3t?key=s3cr3t",
        "http://{404}/a b/s3cr3t",
        "{404}/hooks/s3cr3t",
    ],
)
@pytest.mark.filterwarnings("ignore:URLs without a scheme")
def test_no_clients_error_or_log_line_quotes_a_path_or_a_query(client, url, hosts, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.handler.setFormatter(log_formatters.JsonFormatter())
    try:
        client(url.replace("{404}", hosts["404"]).replace("{closed}", hosts["closed"]))
    except Exception as error:
        logging.getLogger("app").warning("it failed: %r", error, exc_info=error)
        assert SECRET not in describe_error(error)  # noqa: PT017
    assert "it failed" in caplog.text
    assert SECRET not in caplog.text


@pytest.mark.parametrize("is_in_a_block", [False, True])
def test_a_webhooks_address_is_stored_nowhere(db, hosts, is_in_a_block):
    post = single_request()(by_requests) if is_in_a_block else by_requests

    @tool(effect="read")
    def notify() -> None:
        post(f"http://{hosts['404']}/services/{SECRET}")

    task = run_through_timers(start_calling(notify))
    assert f"404 Client Error: Not Found for url: http://{hosts['404']}/[redacted]" in task.error
    assert SECRET not in Step.objects.get().error
    assert SECRET not in Attempt.objects.get().error
    assert SECRET not in json.dumps(task.report)
    assert SECRET not in whole_trail()


def test_a_url_that_is_an_argument_stays_readable(db):
    @tool(category="internal")
    def pay(url: str) -> None:
        raise Permanent(f"{url} said no")

    run(start_calling(pay, url="https://bank.example/accounts/7?dry=0"))
    [failed] = bodies("attempt.failed")
    assert failed["input"] == {"url": "https://bank.example/accounts/7?dry=0"}
    assert failed["error"] == "Permanent: https://bank.example/[redacted] said no"


def test_the_error_of_a_check_is_stored_without_its_url(db):
    pay = tool(name="pay", category="internal")(lambda: None)

    @pay.check
    def refuse():
        raise Permanent("https://bank.example/s3cr3t said no")

    task = run(begin(lambda run: pay()))
    assert "https://bank.example/[redacted] said no" in task.steps.get().error
    assert "s3cr3t" not in json.dumps([task.error, task.report])
