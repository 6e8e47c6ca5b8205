"""`single_request()` with real clients, against a loopback bank that counts its payments."""

import asyncio
import socket
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import httpx
import openai
import pytest
import requests
import urllib3
from requests.adapters import HTTPAdapter

from agentops import AuthExpired, Permanent, RateLimited, Retry, Transient, single_request, tool
from agentops.sdk.errors import Refusal
from tests.driving import run_through_timers, start_calling

ANY_METHOD = {"allowed_methods": None}


class Bank(ThreadingHTTPServer):
    """Follows its script, one entry for each request.

    A 4xx pays nothing. Any other entry pays, and is a status, an address to redirect to,
    "drop" (no answer) or "die" (no answer, and no more connections).
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Teller)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.payments = [], 0
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def close(self):
        self.shutdown()
        self.socket.close()


class Teller(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        entry = self.server.script.pop(0)
        if entry not in range(400, 500):
            self.server.payments += 1
        if entry == "die":
            self.server.close()
        if entry in ("die", "drop"):
            self.close_connection = True
            return
        self.send_response(entry if isinstance(entry, int) else 303)
        self.send_header("Location", str(entry))
        self.send_header("WWW-Authenticate", 'Digest realm="bank", nonce="1", qop="auth"')
        self.send_header("Retry-After-Ms", "1")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *_): ...


@pytest.fixture
def bank(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    bank = Bank()
    yield bank
    bank.close()


@pytest.fixture
def nobody():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


# Each client is a context manager that gives a function to POST with. All but urllib keep their
# connection open between calls.


@contextmanager
def by_urllib():
    yield lambda url: urllib.request.urlopen(url, b"pay").close()


@contextmanager
def by_urllib3(retries=None):
    with urllib3.PoolManager() as pool:
        yield lambda url: pool.request("POST", url, body=b"pay", retries=retries)


def by_urllib3_retrying():
    return by_urllib3(urllib3.Retry(3, **ANY_METHOD))


@contextmanager
def by_requests(retries=0):
    with requests.Session() as session:
        session.mount("http://", HTTPAdapter(max_retries=retries))
        yield lambda url: session.post(url, b"pay").raise_for_status()


def by_requests_retrying():
    return by_requests(urllib3.Retry(3, status_forcelist=[502], **ANY_METHOD))


@contextmanager
def by_httpx(retries=0, **options):
    transport = httpx.HTTPTransport(retries=retries, verify=False)
    with httpx.Client(transport=transport, follow_redirects=True, **options) as client:
        yield lambda url: client.post(url, content=b"pay").raise_for_status()


def by_httpx_retrying():
    return by_httpx(retries=1)


@contextmanager
def on_a_loop():
    loop = asyncio.new_event_loop()
    yield loop.run_until_complete
    loop.close()


@contextmanager
def by_async_httpx():
    client = httpx.AsyncClient(follow_redirects=True, verify=False)
    with on_a_loop() as wait_for:
        yield lambda url: wait_for(client.post(url, content=b"pay")).raise_for_status()
        wait_for(client.aclose())


@contextmanager
def by_aiohttp():
    async def open_session():
        return aiohttp.ClientSession(raise_for_status=True)

    async def post(url):
        async with session.post(url, data=b"pay") as response:
            await response.read()

    with on_a_loop() as wait_for:
        session = wait_for(open_session())
        yield lambda url: wait_for(post(url))
        wait_for(session.close())


@contextmanager
def by_openai():
    with openai.OpenAI(api_key="for-loopback", max_retries=1) as client:
        yield lambda url: client.post(url, cast_to=str, body={})


RAISING = [by_urllib, by_requests, by_requests_retrying, by_httpx, by_httpx_retrying]
RAISING += [by_async_httpx, by_openai]
WATCHED = [*RAISING, by_urllib3, by_urllib3_retrying]
ALL = [*WATCHED, by_aiohttp]
RETRYING = [by_requests_retrying, by_urllib3_retrying, by_openai]


def error_of(*calls):
    """What comes out of one block that makes these calls. Each is a function and its arguments."""
    try:
        with single_request():
            for function, *arguments in calls:
                function(*arguments)
    except Exception as error:
        return error
    pytest.fail("nothing was raised")


@pytest.mark.parametrize("client", WATCHED)
def test_a_refused_connection_is_a_refusal(client, bank, nobody):
    with client() as post:
        assert type(error_of((post, nobody))) is Transient


@pytest.mark.parametrize("client", RAISING)
def test_a_4xx_is_a_refusal_on_a_new_connection_and_on_one_that_was_kept(client, bank):
    bank.script = [422, 401]
    with client() as post:
        assert type(error_of((post, bank.url))) is Permanent
        assert type(error_of((post, bank.url))) is AuthExpired


@pytest.mark.parametrize("is_kept", [False, True], ids=["new", "kept"])
@pytest.mark.parametrize("client", ALL)
def test_a_redirect_to_a_closed_port_leaves_doubt(client, is_kept, bank, nobody):
    bank.script = [200] * is_kept + [nobody] * 2
    with client() as post:
        if is_kept:
            post(bank.url)
        error = error_of((post, bank.url))
    assert bank.payments > is_kept
    assert not isinstance(error, Refusal)


@pytest.mark.parametrize("client", [*RAISING, by_aiohttp])
def test_a_redirect_to_a_4xx_leaves_doubt(client, bank):
    bank.script = [f"{bank.url}/receipt", 404]
    with client() as post:
        assert not isinstance(error_of((post, bank.url)), Refusal)


@pytest.mark.parametrize("is_kept", [False, True], ids=["new", "kept"])
@pytest.mark.parametrize("client", RETRYING)
def test_a_retry_after_the_server_has_died_leaves_doubt(client, is_kept, bank):
    bank.script = [200] * is_kept + ["die"]
    with client() as post:
        if is_kept:
            post(bank.url)
        error = error_of((post, bank.url))
    assert bank.payments == is_kept + 1
    assert not isinstance(error, Refusal)


@pytest.mark.parametrize("first", ["drop", 502])
@pytest.mark.parametrize("client", [by_requests_retrying, by_openai])
def test_a_4xx_to_a_retry_leaves_doubt(client, first, bank):
    bank.script = [first, 422]
    with client() as post:
        error = error_of((post, bank.url))
    assert bank.script == []
    assert not isinstance(error, Refusal)


def test_retries_that_were_all_refused_are_a_refusal(bank):
    bank.script = [429, 429]
    with by_openai() as post:
        assert type(error_of((post, bank.url))) is RateLimited


@pytest.mark.parametrize(("second", "is_refusal"), [(422, True), ("drop", False)])
def test_after_a_challenge_for_credentials_the_second_request_decides(bank, second, is_refusal):
    bank.script = [401, second]
    with by_httpx(auth=httpx.DigestAuth("ana", "for-loopback")) as post:
        assert isinstance(error_of((post, bank.url)), Refusal) == is_refusal


@pytest.mark.parametrize("get", [httpx.get, requests.get])
def test_a_proxy_that_is_down_is_a_refusal(get, bank, nobody, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", nobody)
    assert type(error_of((get, bank.url))) is Transient


@pytest.mark.parametrize("second", [by_urllib, by_requests, by_httpx])
@pytest.mark.parametrize("first", [by_urllib, by_requests, by_httpx, by_async_httpx, by_aiohttp])
def test_a_second_request_does_not_speak_for_the_first(first, second, bank, nobody):
    bank.script = [200]
    with first() as pay, second() as confirm:
        assert not isinstance(error_of((pay, bank.url), (confirm, nobody)), Refusal)


def pay_in_a_thread(bank):
    thread = threading.Thread(target=requests.post, args=[bank.url])
    thread.start()
    thread.join()


def pay_in_a_pool(bank):
    with ThreadPoolExecutor() as pool:
        pool.submit(requests.post, bank.url).result()


def pay_in_a_program(bank):
    code = f"import urllib.request; urllib.request.urlopen({bank.url!r})"
    subprocess.run([sys.executable, "-c", code], check=True)


def pay_on_a_socket(bank):
    with socket.create_connection(bank.server_address) as connection:
        connection.sendall(b"POST / HTTP/1.1\r\nConnection: close\r\n\r\n")
        while connection.recv(1000):
            pass


@pytest.mark.parametrize("client", [by_requests, by_httpx])
@pytest.mark.parametrize("pay", [pay_in_a_thread, pay_in_a_pool, pay_in_a_program, pay_on_a_socket])
def test_work_that_cannot_be_watched_leaves_doubt(pay, client, bank, nobody):
    bank.script = [200]
    with client() as confirm:
        error = error_of((pay, bank), (confirm, nobody))
    assert bank.payments == 1
    assert not isinstance(error, Refusal)


@pytest.mark.parametrize("client", [by_urllib, by_requests, by_httpx])
def test_an_error_from_a_thread_that_was_already_running_leaves_doubt(client, bank, nobody):
    bank.script = [nobody]
    go = threading.Event()
    with ThreadPoolExecutor(1) as pool, client() as post:
        paying = pool.submit(lambda: go.wait() and post(bank.url))
        error = error_of((go.set,), (paying.result,))
    assert not isinstance(error, Refusal)


def test_a_client_that_is_not_known_leaves_doubt(bank, nobody):
    with by_aiohttp() as post:
        error = error_of((post, nobody))
    assert type(error) is aiohttp.ClientConnectorError


def test_blocks_that_share_an_event_loop_do_not_see_each_others_requests(bank, nobody):
    async def main():
        has_begun, has_paid = asyncio.Event(), asyncio.Event()

        async def pay():
            await has_begun.wait()
            with single_request():
                await client.post(bank.url)
            has_paid.set()

        async def fail():
            with single_request():
                has_begun.set()
                await has_paid.wait()
                await client.post(nobody)

        async with httpx.AsyncClient(verify=False) as client:
            return await asyncio.gather(pay(), fail(), return_exceptions=True)

    bank.script = [200]
    assert type(asyncio.run(main())[1]) is Transient


def test_an_inner_block_knows_what_the_outer_one_has_sent(bank, nobody):
    bank.script = [200]
    error = error_of((requests.post, bank.url), (single_request()(requests.post), nobody))
    assert not isinstance(error, Refusal)


def test_the_mock_transport_of_httpx_counts_as_a_server():
    client = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(429)))
    error = error_of((lambda: client.post("http://127.0.0.1").raise_for_status(),))
    assert type(error) is RateLimited


def test_a_payment_that_is_redirected_to_a_closed_port_is_made_once(db, bank, nobody):
    @tool(category="internal")
    def pay() -> None:
        with single_request():
            urllib3.request("POST", bank.url)

    bank.script = [nobody] * 4
    task = run_through_timers(start_calling(pay))
    assert bank.payments == 1
    assert task.steps.get().status == "unknown"


def test_a_tools_second_block_does_not_speak_for_its_first(db, bank):
    @tool(category="internal")
    def pay_both() -> None:
        for _ in range(2):
            with single_request():
                requests.post(bank.url).raise_for_status()

    bank.script = [200, 429] * 6
    task = run_through_timers(start_calling(pay_both))
    assert bank.payments == 1
    assert task.steps.get().status == "unknown"


def test_a_tool_may_try_again_in_a_new_block_after_a_refusal(db, bank, nobody):
    @tool(category="internal")
    def pay() -> None:
        try:
            single_request()(requests.post)(nobody)
        except Transient:
            with single_request():
                requests.post(bank.url).raise_for_status()

    bank.script = [422]
    assert run_through_timers(start_calling(pay)).steps.get().error_kind == "Permanent"


@pytest.mark.parametrize("is_listening", [False, True])
def test_an_async_tools_one_request_leaves_no_doubt(db, bank, nobody, is_listening):
    @tool(category="internal", retry=Retry(attempts=1))
    async def pay() -> None:
        async with httpx.AsyncClient(verify=False) as client:
            with single_request():
                (await client.post(bank.url if is_listening else nobody)).raise_for_status()

    bank.script = [422]
    assert run_through_timers(start_calling(pay)).steps.get().status == "failed"


def test_a_block_in_a_tools_own_thread_does_not_speak_for_its_other_threads(db, bank):
    def pay_one(_):
        with single_request():
            requests.post(bank.url).raise_for_status()

    @tool(category="internal")
    def pay_both() -> None:
        with ThreadPoolExecutor(1) as pool:
            list(pool.map(pay_one, range(2)))

    bank.script = [200, 429] * 6
    run_through_timers(start_calling(pay_both))
    assert bank.payments == 1


def test_a_block_inside_to_thread_leaves_no_doubt(db, nobody):
    @tool(category="internal", retry=Retry(attempts=1))
    async def pay() -> None:
        await asyncio.to_thread(single_request()(requests.post), nobody)

    assert run_through_timers(start_calling(pay)).steps.get().error_kind == "Transient"
