import pytest
from django.core.management import call_command

from agentops import tool, workflow
from agentops.sdk.errors import DefinitionError
from audit.models import Event
from tests.driving import Shop, begin, run, run_all, start


def test_a_summary_may_name_only_the_workflows_arguments():
    with pytest.raises(DefinitionError, match="number"):
        workflow(name="pay", summary="Pay {numbr}")(lambda run, number: None)


def test_a_summary_that_does_not_fit_one_input_costs_only_the_title(db):
    flow = workflow(name="pay", summary="Pay {order[number]}")(lambda run, order: None)
    assert start(flow, order={"number": 7}).title == "Pay 7"
    assert run(start(flow, order={})).title == ""


def test_a_child_gets_its_own_title(db):
    child = workflow(name="pay", summary="Pay {number}")(lambda run, number: None)
    parent = run_all(begin(lambda run: run.join([run.spawn(child, {"number": "INV-7"})])))
    assert parent.children.get().title == "Pay INV-7"


@pytest.mark.parametrize("card", ["4111-2222", "k9Z"])
def test_a_title_takes_no_secret_into_the_trail(db, card):
    tool(name="charge", redact=["card"])(lambda card: None)
    run(
        start(
            workflow(name="pay", summary="Charge {card:>20}")(lambda run, card: None),
            card=card,
        )
    )
    assert card not in str(list(Event.objects.values_list("body", "search")))


def test_the_command_shows_the_title_and_where_each_call_stands(db, capsys):
    shop = Shop()
    task = run(begin(lambda run: shop.shop(run, "a unsold"), summary="Do the shopping"))
    call_command("task", "show", str(task.pk))
    lines = capsys.readouterr().out.splitlines()
    assert lines[1] == "Do the shopping"
    assert "Call: Buy a [Undone]" in lines
