"""Real clients against a loopback server."""

import socket
import threading
import urllib.request
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import httpx
import pytest
import requests

from agentops import AuthExpired, Permanent, RateLimited, Transient, single_request
from agentops.sdk.errors import Refusal
from agentops.sdk.faults import Fault, classify, retry_after


class Service(BaseHTTPRequestHandler):
    """Answers /STATUS or /STATUS/RETRY-AFTER, and can /hang, /drop and /redirect/TARGET."""

    def do_GET(self):
        _, what, *after = self.path.split("/")
        if what == "hang":
            self.rfile.read()
        elif what != "drop":
            self.send_response(303 if what == "redirect" else int(what))
            self.send_header("Location", unquote("".join(after)))
            self.send_header("Content-Length", "0")
            for value in after:
                self.send_header("Retry-After", unquote(value))
            self.end_headers()

    def log_message(self, *_): ...


@pytest.fixture(scope="module")
def service():
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def nobody():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


def by_httpx(url, timeout=30):
    httpx.get(url, timeout=timeout, follow_redirects=True, verify=False).raise_for_status()


def by_requests(url, timeout=30):
    requests.get(url, timeout=timeout).raise_for_status()


def by_urllib(url, timeout=30):
    urllib.request.urlopen(url, timeout=timeout).close()


@pytest.fixture(params=[by_httpx, by_requests, by_urllib])
def get(request, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    return request.param


def raised(fn, *args):
    try:
        fn(*args)
    except Exception as error:
        return error
    pytest.fail("nothing was raised")


@pytest.mark.parametrize(
    ("path", "fault", "refusal"),
    [
        ("429", Fault.RATE_LIMIT, RateLimited),
        ("401", Fault.CREDENTIALS, AuthExpired),
        ("408", Fault.TIMEOUT, Transient),
        ("403", Fault.PERMANENT, Permanent),
        ("422", Fault.PERMANENT, Permanent),
        ("500", Fault.UNAVAILABLE, None),
        ("503", Fault.UNAVAILABLE, None),
        ("drop", Fault.UNAVAILABLE, None),
    ],
)
def test_an_answer_has_its_kind_and_only_a_4xx_is_a_refusal(get, service, path, fault, refusal):
    assert classify(raised(get, f"{service}/{path}")) == fault
    error = raised(single_request()(get), f"{service}/{path}")
    assert type(error) is refusal if refusal else not isinstance(error, Refusal)


def test_no_answer_in_time_is_a_timeout_and_no_refusal(get, service):
    error = raised(single_request()(get), f"{service}/hang", 0.3)
    assert (classify(error), isinstance(error, Refusal)) == (Fault.TIMEOUT, False)


def test_a_refused_connection_did_nothing(get, nobody):
    assert classify(raised(get, nobody)) == Fault.UNAVAILABLE
    assert type(raised(single_request()(get), nobody)) is Transient


def test_an_error_after_a_redirect_says_nothing_of_the_first_request(get, service, nobody):
    for target in ("/404", "/429", nobody):
        error = raised(single_request()(get), f"{service}/redirect/{quote(target, safe='')}")
        assert not isinstance(error, Refusal | None)


@pytest.mark.parametrize(
    ("header", "seconds"), [("120", 120), ("soon", 0), ("-5", 0), ("nan", 0), (None, 600)]
)
def test_retry_after_is_seconds_or_a_date(get, service, header, seconds):
    later = format_datetime(datetime.now(UTC) + timedelta(seconds=600), usegmt=True)
    url = f"{service}/429/{(header or later).replace(' ', '%20')}"
    for client in (get, single_request()(get)):
        assert retry_after(raised(client, url)) == pytest.approx(seconds, rel=0.1)


def test_an_error_is_judged_by_what_it_was_raised_from():
    error = RuntimeError("the bank's client failed")
    assert classify(error) == Fault.UNCLASSIFIED
    error.__cause__ = TimeoutError()
    assert classify(error) == Fault.TIMEOUT


def test_an_earlier_refused_connection_does_not_speak_for_a_later_request():
    @single_request()
    def second_host():
        try:
            raise ConnectionRefusedError
        except ConnectionRefusedError:
            raise TimeoutError  # noqa: B904

    assert type(raised(second_host)) is TimeoutError
