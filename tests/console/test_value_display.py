import pytest
from bs4 import BeautifulSoup

from agentops.console.value_display import as_html

MONEY = {"amount": "1250.50", "currency": "USD"}


def shown(value, name=""):
    return BeautifulSoup(as_html(value, name), "html5lib")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (MONEY, "1,250.50 USD"),
        (True, "Yes"),
        (0, "0"),
        (None, "None"),
        ("", "Empty"),
        ({"due_date": "soon"}, "Due date soon"),
        ({"INV-7": 1, "bank.example": 2}, "INV-7 1 bank.example 2"),
        ({"amount": "lots", "currency": "USD"}, "Amount lots Currency USD"),
        ("<b>a\u202e", "<b>a\\u202e"),
        ({"$python": {"type": "tuple", "value": ["a", "b"]}}, "a b"),
    ],
)
def test_a_value_reads_without_json(value, text):
    assert shown(value).get_text(" ") == text


def test_what_a_tag_gives_to_the_tool_is_shown():
    order = {"to": "a", "$python": {"type": "shop.BlockedOrder", "$hidden": {"to": "b"}}}
    assert shown(order).get_text(" ") == "(kind) Blocked order To b"


def test_a_list_of_records_is_a_table_with_its_amounts_on_the_right():
    table = shown([{"item": "pen", "price": MONEY}, {"item": "ink", "price": MONEY}])
    assert [cell.text for cell in table.select("th")] == ["Item", "Price"]
    assert [cell.text for cell in table.select("td.amount")] == ["1,250.50 USD"] * 2


def test_a_command_is_code():
    assert shown("rm -rf build", "command").pre.text == "rm -rf build"


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("https://bank.example/pay?to=a", "bank.example"),
        ("https://bank.example@other.example/", "other.example"),
        ("https://other.example\\@bank.example/", "other.example"),
        ("https://bank.example\u200b.other.example/", "bank.example\\u200b.other.example"),
    ],
)
def test_a_url_is_no_link_and_has_its_real_host_marked(url, host):
    assert shown(url).mark.text == host
    assert shown(url).a is None


@pytest.mark.parametrize("value", ["a" * 30_000, list(range(5000)), [{"a": 1}] * 5000])
def test_a_huge_value_is_cut_and_says_so(value):
    assert "not shown here" in shown(value).text
    assert len(as_html(value)) < 100_000
