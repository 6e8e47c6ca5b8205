from datetime import timedelta
from importlib.resources import files

import pytest
from django.core.exceptions import ValidationError

from agentops import Money, tool
from agentops.guards.policy.lint import warnings
from agentops.guards.policy.parser import parse
from agentops.guards.policy.versions import normalize_source
from agentops.sdk.yaml_reader import Mistakes, decode_utf8
from tests.driving import Desk

RULE = "rules:\n  - name: r\n    match: {tool: transfer}\n    then: review\n"


def refusal(source):
    with pytest.raises(ValidationError) as raised:
        parse(source)
    return " ".join(raised.value.messages)


@pytest.mark.parametrize(
    "amount",
    [
        "10,000 USD",
        "usd 10000",
        "10000.00 USD",
        "USD10,000.0",
        "10 000 usd",
        "10\u202f000 USD",
        "'10000 USD'",
    ],
)
@pytest.mark.parametrize("layout", ["{}", "[{}]", "\n  - {}", "[5 EUR,{}]"])
def test_spellings_of_one_amount(amount, layout):
    policy = parse(f"always_review_over: {layout.format(amount)}").policy
    assert policy.always_review_over[-1] == Money("10000", "USD")


def test_a_comma_inside_braces_does_not_split_a_number():
    (limit,) = parse("limits: [{name: a, amount: 1,250,000.50 USD, per: day}]").policy.limits
    assert limit.amount == (Money("1250000.50", "USD"),)


@pytest.mark.parametrize(
    "amount",
    [
        "10.000 USD",
        "10,00 USD",
        "1.000,50 EUR",
        "$10000",
        "10000",
        "10k USD",
        "-5 USD",
        "NaN USD",
        "1e3 USD",
        "0,500 USD",
    ],
)
@pytest.mark.parametrize("layout", ["{}", "[{}]"])
def test_an_ambiguous_amount_is_refused(amount, layout):
    assert "Line 2: always_review_over" in refusal(f"\nalways_review_over: {layout.format(amount)}")


@pytest.mark.parametrize("text", ["90m", "1h30m", "1.5 hours", "5400", "90 Minutes"])
def test_spellings_of_one_duration(text):
    assert parse(f"{RULE}    timeout: {text}").policy.rules[0].timeout == timedelta(minutes=90)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("rule: []", "Line 1: rule: unknown key. Did you mean 'rules'?"),
        (RULE.replace("tool:", "tools:"), "Line 3: tools: unknown key. Did you mean 'tool'?"),
        (RULE.replace("review", "aprove"), "Line 4: then: Input should be 'allow'"),
        (RULE.replace(" transfer", " "), "Line 3: tool: expected a name"),
        (RULE.replace("transfer", '"a, b"'), "Line 3: tool: expected a name"),
        (RULE.replace("transfer", "*"), "in quotes"),
        (RULE.replace("tool: transfer", "when: 'a ='"), "Line 3: when: this is not CEL"),
        (RULE.replace("    then: review\n", ""), "Line 2: then: it is missing"),
        (RULE.replace("review", "allow") + "    risk: low", "risk goes only with"),
        (RULE + "    then: allow", "Line 5: then is given twice"),
        (RULE + "    timeout: 1M", "Line 5: timeout: write a duration"),
        (RULE + "    timeout: 0s", "longer than zero"),
        (RULE + "    stages: [{group: a, count: 0}]", "Line 5: count"),
        (RULE + "    stages: []", "Line 5: stages: it cannot be empty"),
        (RULE + RULE.removeprefix("rules:\n"), "Line 5: rules: the name 'r' is taken"),
        (RULE + "\tlimits: []", "Line 5: this is not YAML"),
        (RULE + "---\nlimits: []", "Line 5: this is not YAML"),
        ("min_confidence: 70", "Line 1: min_confidence"),
        ("min_confidence: nan", "Line 1: min_confidence"),
        ("always_review_over: [1 USD, 2 usd]", "one amount for each currency"),
        ("limits: [{name: a, amount: 1 USD}]", "give it a per"),
        ("limits: [{name: a, amount: 1 USD, calls: 1, per: day}]", "exactly one"),
        ("limits: [{name: a, calls: 1, per: month}]", "30d"),
        ("breakers: {tools: {a: {failure: 1}}}", "Did you mean 'failures'?"),
        ("breakers: {amount_factor: 2,5}", "5: unknown key"),
        ("- a", "the policy: expected keys"),
        ("a: \x00", "control character"),
        ("a: " + "[" * 5000, "nested too deeply"),
        ("a: &a [*a]", "nested too deeply"),
        ("#" * 200_001, "200,000 characters"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_bad_file_is_refused_with_its_line_and_cause(source, cause):
    assert cause in refusal(source)


@pytest.mark.parametrize("source", ["", "# nothing yet", "---\n", "{}", "rules:\nlimits:\n"])
def test_every_key_is_optional(source):
    policy = parse(source).policy
    assert (policy.rules, policy.limits, policy.min_confidence) == ((), (), 0.7)


def test_an_empty_file_is_a_warning():
    assert "only the defaults" in warnings(parse(""))[0]


def test_no_is_a_name_and_not_false():
    (rule,) = parse(RULE + "    stages: [{group: NO}]").policy.rules
    assert rule.stages[0].group == "no"


def test_a_file_from_windows_reads_the_same():
    clean = (files("agentops.demo") / "policy.yaml").read_text()
    saved = decode_utf8(clean.replace("\n", "\r\n").encode("utf-8-sig"))
    assert normalize_source(saved) == normalize_source(clean.replace(" ", "\u00a0")) == clean
    with pytest.raises(Mistakes, match="Line 2: this is not UTF-8"):
        decode_utf8("\n# caf\u00e9".encode("cp1252"))


@pytest.mark.parametrize(
    ("match", "doubt"),
    [
        ("tool: tranfser", "there is no tool 'tranfser'. Did you mean 'transfer'?"),
        ("workflow: pai", "Did you mean 'pay'?"),
        ("tool: transfer, first_seen: too", "transfer has no argument 'too'. Did you mean 'to'?"),
        ("tool: spare, amount_over: 1 USD", "spare declares no amount"),
        ("tool: main", "covers main, but not its fallback spare"),
        ("when: 'args.total.amount == 90'", "is text"),
        ("when: 'arg.all(x, x > 1)'", "no variable 'arg'. Did you mean 'args'?"),
    ],
)
def test_what_looks_like_a_slip_is_a_warning(match, doubt):
    Desk()
    tool(name="main", fallback=[tool(name="spare")(lambda: None)])(lambda: None)
    assert warnings(parse(RULE)) == []
    (warning,) = warnings(parse(RULE.replace("tool: transfer", match)))
    assert warning.startswith("Line 3: ")
    assert doubt in warning


def test_a_condition_does_not_lose_its_negation():
    with pytest.raises(ValidationError, match="Line 4: put a value that starts with ! in quotes"):
        parse("rules:\n- name: a\n  match:\n    when: ! has(args.to)\n  then: allow")
