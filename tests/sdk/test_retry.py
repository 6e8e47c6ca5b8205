"""The kinds of errors, from real clients against a loopback server, and the pauses after them."""

import asyncio
import itertools
import socket
import threading
import time
import urllib.request
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlencode

import aiohttp
import httpx
import pytest
import requests
import urllib3

from agentops import AuthExpired, Permanent, RateLimited, Retry, Transient, single_request
from agentops.sdk.errors import Refusal
from agentops.sdk.retry import Fault, classify, retry_after


class Service(BaseHTTPRequestHandler):
    """Answers /STATUS or /STATUS/RETRY-AFTER, and can /hang, /drop and /redirect/TARGET.

    The query gives more headers for the answer.
    """

    def do_GET(self):
        path, _, query = self.path.partition("?")
        _, what, *after = path.split("/")
        if what == "hang":
            self.rfile.read()
        elif what != "drop":
            self.send_response(303 if what == "redirect" else int(what))
            self.send_header("Location", unquote("".join(after)))
            self.send_header("Content-Length", "0")
            for value in after:
                self.send_header("Retry-After", unquote(value))
            for name, value in parse_qsl(query):
                self.send_header(name, value)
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


def by_aiohttp(url):
    async def get():
        async with aiohttp.request("GET", url, raise_for_status=True):
            pass

    asyncio.run(get())


def by_urllib3(url, timeout=30):
    urllib3.request("GET", url, timeout=timeout, retries=0)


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


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "60"}, 60),
        ({"retry-after-ms": "1500", "Retry-After": "2"}, 1.5),
        ({"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "45"}, 45),
        ({"X-RateLimit-Remaining": "0"}, 0),
    ],
)
def test_a_403_that_asks_to_wait_is_a_rate_limit(get, service, headers, seconds):
    for client in (get, single_request()(get), by_aiohttp):
        error = raised(client, f"{service}/403?{urlencode(headers)}")
        assert classify(error) == Fault.RATE_LIMIT
        assert retry_after(error) == seconds


@pytest.mark.parametrize(
    ("remaining", "fault", "seconds"), [(0, Fault.RATE_LIMIT, 600), (4999, Fault.PERMANENT, 0)]
)
def test_githubs_reset_time_counts_only_when_no_request_is_left(service, remaining, fault, seconds):
    headers = {"x-ratelimit-remaining": remaining, "x-ratelimit-reset": int(time.time()) + 600}
    error = raised(by_httpx, f"{service}/403?{urlencode(headers)}")
    assert classify(error) == fault
    assert retry_after(error) == pytest.approx(seconds, rel=0.1)


@pytest.mark.parametrize("client", [by_aiohttp, by_urllib3])
def test_the_connection_errors_of_aiohttp_and_urllib3_are_recognised(client, service, nobody):
    assert classify(raised(client, nobody)) == Fault.UNAVAILABLE
    assert classify(raised(client, f"{service}/drop")) == Fault.UNAVAILABLE


def test_a_timeout_of_urllib3_is_recognised(service):
    assert classify(raised(by_urllib3, f"{service}/hang", 0.05)) == Fault.TIMEOUT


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


def test_pauses_grow_to_a_bound():
    retry = Retry(attempts=100, delay=2, backoff=3, jitter=0)
    pauses = [retry.pause_after(attempt) for attempt in range(1, 100)]
    assert pauses[:3] == [2, 6, 18]
    assert pauses[-1] == 3600
    assert all(a <= b for a, b in itertools.pairwise(pauses))


def test_waits_are_fixed_exponential_or_jittered():
    def waits(**options):
        return [Retry(delay=2, **options).pause_after(attempt) for attempt in (1, 2, 3)]

    assert waits(backoff=1, jitter=0) == [2, 2, 2]
    assert waits(backoff=3, jitter=0) == [2, 6, 18]
    jittered = {waits(jitter=0.5)[2] for _ in range(20)}
    assert len(jittered) > 1
    assert all(8 <= wait <= 12 for wait in jittered)
