import pytest

from agentops.tasks.models import Task
from tests.driving import Desk

URL = "/tasks/new/?workflow=pay"


@pytest.fixture(autouse=True)
def desk():
    return Desk()


def test_the_form_has_a_field_for_each_argument(web):
    page = web.operator.get(URL).text
    assert all(part in page for part in ('name="input.to"', 'name="input.amount"', "Start pay"))
    assert not Task.objects.exists()


def test_a_double_submit_starts_one_task(web):
    form = {"key": "k", "input.to": "12345"}
    assert web.operator.post(URL, form).url == web.operator.post(URL, form).url
    task = Task.objects.get()
    assert (task.input["to"], task.submitted_by.username) == ("12345", "operator")


@pytest.mark.parametrize(
    "typed",
    ["1250.00 USD", " 1,250.00 usd ", "1250.00USD", '{"amount": "1250.00", "currency": "USD"}'],
)
def test_money_as_people_type_it(web, typed):
    web.operator.post(URL, {"input.amount": typed})
    assert Task.objects.get().input["amount"] == {"amount": "1250.00", "currency": "USD"}


@pytest.mark.parametrize("typed", ["12,50 EUR", "1250", "$5"])
def test_unclear_money_is_refused_and_kept_in_the_form(web, typed):
    response = web.operator.post(URL, {"input.amount": typed})
    assert (response.status_code, Task.objects.count()) == (422, 0)
    assert f'value="{typed}"' in response.text


def test_a_reviewer_cannot_start_one(web):
    assert web.reviewer.post(URL, {}).status_code == 403
