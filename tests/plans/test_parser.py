import json

import pytest

from agentops.agents.plans.parser import parse_plan, plan_as_yaml
from agentops.agents.plans.workflow import callable_tools
from agentops.sdk.yaml_reader import Mistakes

FIRST = "steps:\n- id: invoice\n  tool: fetch_invoice\n  args: {number: $input.number}\n"


def stored(source):
    return parse_plan(source, callable_tools(), {"number": "INV-1"})


@pytest.mark.parametrize(
    ("more", "line", "cause"),
    [
        ("- tool: tranfer", 5, "Did you mean 'transfer'?"),
        ("- tool: buy.undo", 5, "there is no tool"),
        ("- tool: echo\n  arg: {value: 1}", 6, "Did you mean 'args'?"),
        ("- tool: echo\n  args:\n    valeu: 1", 7, "Did you mean 'value'?"),
        ("- tool: transfer\n  args: {to: acme}", 6, "needs the argument 'amount'"),
        ("- tool: transfer\n  args:\n    to: acme\n    amount: lots", 8, "'amount'"),
        ("- tool: echo\n  args: {value: $invoise}", 6, "Did you mean 'invoice'?"),
        ("- tool: echo\n  args: {value: $invoice.totl}", 6, "Did you mean 'total'?"),
        ("- tool: echo\n  args: {value: $invoice.total.amont}", 6, "Did you mean 'amount'?"),
        ("- tool: echo\n  args: {value: $input.numbr}", 6, "Did you mean 'number'?"),
        ("- tool: echo\n  args: {value: $later}\n- {id: later, tool: poll}", 6, "has not run"),
        ("- tool: poll\n  when: invoice.acount == 'a'", 6, "Did you mean 'account'?"),
        ("- tool: poll\n  when: 1 +", 6, "when: "),
        ("- tool: poll\n  repeat: {until: poll.count > 1}", 6, "every: it is missing"),
        ("- tool: poll\n  repeat: {until: 'true', every: soon}", 6, "every: "),
        ("- tool: poll\n  optional: maybe", 6, "optional: "),
        ("- {id: invoice, tool: poll}", 5, "is taken"),
        ("- {id: my step, tool: poll}", 5, "cannot be an id"),
        ("- tool: echo\n  args: {value: Hello, world}", 6, "in quotes"),
        ("- tool: poll\n  tool: echo", 6, "given twice"),
        ("\t- tool: poll", 5, "not YAML"),
        ("- id:\u00a0first\n  tool: poll", 6, "Line 5 has a no-break space"),
        ("- tool: poll\n  when: !input.number", 6, "starts with ! in quotes"),
        ("- tool: poll\n  when: ! has(input.paid)", 6, "starts with ! in quotes"),
        ("- tool: poll\n  when:", 6, "cannot be empty"),
        ("- tool: poll\n  when: invoice.total.amount == 90", 6, "double(invoice.total.amount)"),
        ("- tool: poll\n  when: 1 > 0 && '100' < invoice.total.amount", 6, "stored as text"),
        ("- tool: poll\n  when: input.number == 7", 6, "compares text with a number"),
        ("- tool: poll\n  when: invoice.account", 6, "neither true nor false"),
        ("- tool: poll\n  when: invoice.account.startswith('a')", 6, "Did you mean 'startsWith'?"),
        ("- tool: poll\n  when: $invoice.account == 'a'", 6, "without $"),
        ("- tool: echo\n  args: {value: $invoice.lines[0]}", 6, "reference in quotes"),
        ("result: $nothing", 5, "there is no step 'nothing'"),
    ],
)
def test_a_mistake_is_given_with_its_line_and_the_nearest_name(tools, more, line, cause):
    with pytest.raises(Mistakes) as raised:
        stored(FIRST + more)
    assert str(raised.value).startswith(f"Line {line}: ")
    assert cause in str(raised.value)


def test_a_plan_that_needs_input_says_that_it_was_given_none(tools):
    with pytest.raises(Mistakes) as raised:
        parse_plan(FIRST, callable_tools(), {})
    assert str(raised.value) == "Line 4: input has no 'number'. The plan was given no input."


def test_json_has_lines_and_an_object_has_paths(tools):
    wrong = {"steps": [{"tool": "poll"}, {"tool": "pol"}]}
    with pytest.raises(Mistakes, match=r"^Line 7: there is no tool 'pol'"):
        stored(json.dumps(wrong, indent="\t"))
    with pytest.raises(Mistakes, match=r"^At steps\[1\].tool: there is no tool 'pol'"):
        stored(wrong)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "steps: it is missing"),
        ("steps: []", "cannot be empty"),
        ("- tool: poll", "expected keys"),
        ("steps:\n" + "- tool: poll\n" * 201, "up to 200 steps"),
        ("#" * 200_001, "up to 200,000 characters"),
        ("[" * 10_000, "nested too deeply"),
    ],
    ids=range(6),
)
def test_what_is_no_plan_is_refused(tools, source, cause):
    with pytest.raises(Mistakes, match=cause):
        stored(source)


@pytest.mark.parametrize(
    ("tool", "text", "value"),
    [
        ("fetch_invoice", "number: 1004", "1004"),
        ("fetch_invoice", "number: 1.10", "1.10"),
        ("fetch_invoice", "number: true", "true"),
        ("echo", "value: 1004", 1004),
        ("echo", "value: '1004'", "1004"),
        ("echo", "value: [NO, 007, '12:30', 2030-01-31]", ["NO", "007", "12:30", "2030-01-31"]),
        ("transfer", "amount: 1,250.50 usd\n    to: a", {"amount": "1250.50", "currency": "USD"}),
    ],
)
def test_the_tool_decides_what_a_bare_value_is(tools, tool, text, value):
    (step,) = stored(f"steps:\n- tool: {tool}\n  args:\n    {text}")["steps"]
    assert next(iter(step["args"].values())) == value


def test_every_way_of_saving_a_plan_gives_the_same_one(tools):
    source = FIRST + "- {tool: echo, args: {value: [1, '2', NO, 咖啡]}, optional: true}\n"
    clean = stored(source)
    windows = "\ufeff" + source.replace("\n", "\r\n")
    for saved in (windows, f"---\n{source}\n\n", json.dumps(clean), plan_as_yaml(clean), clean):
        assert stored(saved) == clean


@pytest.mark.parametrize(
    "when",
    [
        "double(invoice.total.amount) > 50.0",
        "size(invoice.lines) > 0 && invoice.lines[0] != 'a > 1'",
        "invoice.account.size() == 4",
        "invoice.lines.exists(line, line == input.number)",
        "type(input.number) == string",
        "!has(input.paid)",
    ],
)
def test_a_sound_condition_is_accepted(tools, when):
    assert stored(FIRST + f'- tool: poll\n  when: "{when}"')["steps"][1]["when"] == when
