from dataclasses import dataclass
from datetime import date

import pytest

from agentops import Money, workflow
from agentops.tasks.models import Task
from tests.driving import Desk
from tests.pages import open_page

URL = "/tasks/new/?workflow=pay"


@pytest.fixture(autouse=True)
def desk():
    return Desk()


@dataclass
class Address:
    street: str
    country: str = "PT"


@pytest.fixture
def form(web):
    """The form of a workflow whose arguments have no defaults."""

    @workflow(summary="Ship to {address.street} on {day}")
    def ship(
        run, address: Address, fee: Money, day: date, insured: bool, note: str = ""
    ) -> None: ...

    return open_page(web.operator, "/tasks/new/?workflow=ship")


FILLED = {
    "input.address.street": "Rua 1",
    "input.fee": "25",
    "input.day": "2030-01-31",
    "input.insured": "false",
}


def test_the_form_shows_the_defaults_and_starts_nothing_by_itself(web):
    values = open_page(web.operator, URL).values()
    assert values["input.to"] == "acme"
    assert values["input.amount"] == "90"
    assert not Task.objects.exists()


def test_each_type_has_its_field_and_the_task_gets_its_title(form):
    page = form.send(FILLED)
    assert page.words("h1").startswith("Ship to Rua 1 on 2030-01-31")
    assert Task.objects.get().input == {
        "address": {"street": "Rua 1", "country": "PT"},
        "fee": {"amount": "25", "currency": "USD"},
        "day": "2030-01-31",
        "insured": False,
        "note": "",
    }


def test_each_missing_value_is_marked_beside_its_field(form):
    page = form.send()
    assert [page.error_beside(name) for name in FILLED] == ["Fill this in."] * len(FILLED)
    assert len(page.html.select(".field-error")) == len(FILLED)


def test_a_double_submit_starts_one_task(web):
    form = {"key": "k", "input.to": "12345"}
    assert web.operator.post(URL, form).url == web.operator.post(URL, form).url
    task = Task.objects.get()
    assert task.input["to"] == "12345"
    assert task.submitted_by.username == "operator"


@pytest.mark.parametrize(
    "typed",
    ["1250.00", "$1,250.00", "1250.00 USD", " 1,250.00 usd ", "1250.00USD", "USD 1 250.00"],
)
def test_money_as_people_type_it(web, typed):
    open_page(web.operator, URL).send({"input.amount": typed})
    assert Task.objects.get().input["amount"] == {"amount": "1250.00", "currency": "USD"}


@pytest.mark.parametrize(
    ("amount", "currency"),
    [
        ("12,50", "EUR"),
        ("1250", ""),
        ("$5", ""),
        ("$5", "EUR"),
        ("5", "US"),
        ("1e3", "USD"),
        ("1" * 40, "USD"),
    ],
)
def test_unclear_money_is_refused_and_kept_in_the_form(web, amount, currency):
    typed = {"input.amount": amount, "input.amount:currency": currency}
    page = open_page(web.operator, URL).send(typed)
    assert page.status == 422
    assert typed.items() <= page.values().items()
    assert "Money" not in page.error_beside("input.amount")
    assert not Task.objects.exists()


@pytest.mark.parametrize(("amount", "currency"), [("0", "USD"), ("0.001", "USD"), ("5", "XYZ")])
def test_an_odd_amount_starts_a_task_only_once_its_warning_is_accepted(web, amount, currency):
    typed = {"input.amount": amount, "input.amount:currency": currency}
    warned = open_page(web.operator, URL).send(typed)
    assert not Task.objects.exists()
    warned.accept()
    assert Task.objects.get().input["amount"] == {"amount": amount, "currency": currency}


def test_a_reviewer_cannot_start_one(web):
    assert web.reviewer.post(URL, {}).status_code == 403


def test_an_empty_field_is_an_empty_list_or_none_where_those_are_allowed(web):
    @workflow
    def tag(run, labels: list[str], owner: str | None) -> None: ...

    open_page(web.operator, "/tasks/new/?workflow=tag").send()
    assert Task.objects.get().input == {"labels": [], "owner": None}
