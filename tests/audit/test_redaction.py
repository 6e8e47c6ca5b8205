"""What a URL in an error may not leak, and what nobody may hide from the trail."""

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
from pydantic import BaseModel, Field

from agentops import Permanent, single_request, tool, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.sdk.errors import describe_error
from agentops.sdk.http.url_masking import mask_urls
from agentops.site import log_formatters
from agentops.tasks import actions, audit_events, sent_events
from agentops.tasks.models import Attempt, Step
from agentops.tasks.submit import submit
from audit.models import Event
from audit.redact import masked_arguments
from tests.driving import begin, run, run_through_timers, start_calling
from tests.office import call

SECRET, PAYEE = "s3cr3t", "ACCT-99812"


def whole_trail():
    return json.dumps(list(Event.objects.values_list("body", "search")))


def bodies(action, tool="pay"):
    found = Event.objects.filter(action=action, tool=tool).order_by("pk")
    return [event.body for event in found]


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


def paying(**options):
    def pay(to: str, total: int = 9000, memo: dict | None = None) -> str:
        return "receipt"

    return tool(**{"category": "internal", "redact": ["card"]} | options)(pay)


@pytest.mark.parametrize(
    ("name", "planted"), [("token", PAYEE), ("card", "9981"), ("card", "total"), ("token", "9000")]
)
@pytest.mark.parametrize("place", ["metadata", "input", "echo", "argument"])
def test_a_planted_secret_hides_no_argument_of_an_effect(db, place, planted, name):
    pay, bait = paying(), {name: planted}
    read = tool(name="read", effect="read")(lambda text: {name: text})

    @workflow
    def flow(run, order: dict):
        read(planted if place == "echo" else "")
        pay(PAYEE, 9000, bait if place == "argument" else None)

    order, metadata = (bait if place == each else {} for each in ("input", "metadata"))
    run(submit(THE_SERVER, "flow", {"order": order}, metadata=metadata))
    [started], [succeeded] = bodies("attempt.started"), bodies("attempt.succeeded")
    assert started["input"] == succeeded["input"]
    assert started["input"]["to"] == PAYEE
    assert started["input"]["total"] == 9000


def test_a_secret_stays_masked_under_its_name_and_in_the_effects_result(db):
    @tool(category="internal", redact=["summary"])
    def pay(to: str, summary: str, api_key: str) -> str:
        return f"paid with {summary} and {api_key}"

    run(start_calling(pay, to=PAYEE, summary=f"a-{SECRET}", api_key=f"b-{SECRET}"))
    assert bodies("attempt.succeeded")[0]["output"] == "paid with [redacted] and [redacted]"
    assert SECRET not in whole_trail()


def test_a_compensation_shows_its_payee_but_no_secret_in_the_result_that_it_undoes(db):
    @tool(category="internal", redact=["pin"])
    def pay(to: str, pin: str) -> str:
        return f"paid with {pin}"

    @pay.compensate
    def recall(receipt: str, to: str) -> None: ...

    @tool(effect="read")
    def refuse(token: str) -> None:
        raise Permanent

    run(begin(lambda run: [pay(PAYEE, SECRET), refuse(PAYEE)]))
    [recalled] = bodies("attempt.succeeded", "pay.undo")
    assert recalled["input"] == {"receipt": "paid with [redacted]", "to": PAYEE}
    assert SECRET not in whole_trail()


KEY_LINES = "\n" + "MIIEvQIBADANBgkq" * 4 + "\nAb+/9w==\n"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgres://app:s3cr3t@db/main", "postgres://app:[redacted]@db/main"),
        ("curl -H 'X-Api-Key: s3cr3t' a", "curl -H 'X-Api-Key: [redacted]' a"),
        ("/v1?access_token=s3cr3t&to=7", "/v1?access_token=[redacted]&to=7"),
        (
            f"-----BEGIN PRIVATE KEY-----{KEY_LINES}-----END PRIVATE KEY-----",
            "-----BEGIN PRIVATE KEY-----[redacted]-----END PRIVATE KEY-----",
        ),
        ('echo "token="; rm -r /srv; echo ""', 'echo "token="; rm -r /srv; echo ""'),
        ("password=x|shutdown", "password=[redacted]|shutdown"),
        ("https://a:b@c.example?@d.example", "https://a:[redacted]@c.example?@d.example"),
        ("# -----BEGIN PRIVATE KEY-----\nrm /srv/a", "# -----BEGIN PRIVATE KEY-----\nrm /srv/a"),
        ("We charged 4000123412349876.", "We charged [redacted]9876."),
        ("4000123412349876", "4000123412349876"),
    ],
)
def test_in_an_effects_argument_a_mask_covers_a_credential_and_nothing_after_it(text, shown):
    assert masked_arguments(text, (), {"4000123412349876"}) == shown


class Customer(BaseModel):
    name: str
    note: str = Field("", exclude=True)
    _session: str = ""


def looking_up():
    @tool(effect="read")
    def look_up() -> Customer:
        customer = Customer(name="Ana", note=SECRET)
        customer._session = SECRET
        return customer

    return look_up


def test_a_results_excluded_fields_and_private_attributes_stay_out_of_the_trail(db):
    run(start_calling(looking_up()))
    assert bodies("attempt.succeeded", "look_up")[0]["output"]["name"] == "Ana"
    assert SECRET not in whole_trail()


def test_a_model_is_not_told_a_results_excluded_fields_or_private_attributes(office):
    run(office.start(call("look_up"), "Found.", tools=[looking_up()]))
    assert office.heard[-1].news == ['{"name": "Ana"}']


@pytest.mark.parametrize(
    "name",
    [
        "password",
        "DB_PASSWD",
        "x-api-key",
        "Set-Cookie",
        "cvc",
        "token\n",
        "\u017fecret",
        "密码 (pin)",
    ],
)
def test_an_event_from_outside_is_masked_by_a_secret_of_any_step(db, name):
    plain = tool(name="plain", effect="read")(lambda number: {"tokens": number})
    sign_in = tool(name="sign_in", effect="read", redact=["密码 (pin)"])(
        lambda: {"account": [{name: "hunter-22"}]}
    )
    task = run(begin(lambda run: [plain(1), sign_in(), plain(2), run.wait_for("letter")]))
    actions.pause(THE_SERVER, task.pk, "It knows hunter-22.")
    assert Event.objects.get(action="task.paused").body["reason"] == "It knows [redacted]."


def test_an_event_from_outside_reads_no_step_that_has_no_secret(db, monkeypatch):
    plain = tool(name="plain", effect="read")(lambda number: {"tokens": number})
    task = run(begin(lambda run: [plain(1), plain(2), run.wait_for("letter")]))
    read = []
    monkeypatch.setattr(audit_events, "load_steps", lambda steps: read.extend(steps) or [])
    sent_events.send(THE_SERVER, task.pk, "letter", "Dear task")
    assert read == []
