"""A failed export leaves an empty file, and applying that must not remove every rule."""

import io

import pytest
from django.core.exceptions import ValidationError
from django.core.management import CommandError, call_command

from agentops.guards import change_requests
from agentops.guards.models import PolicyVersion
from agentops.guards.policy import versions
from approvals.models import Approval
from tests.driving import set_policy

STRICT = "rules: [{name: frozen, match: {}, then: deny}]\n"
EMPTY = ["", " \r\n\t\n", "# exported\n", "---\n", "---\n...\n", "\ufeff", "[]", '""', "null", "~"]
CUT_OFF = ["rules:", "min_confidence: 0.7\nrules:\n  # first\n", "rules: []\nlimits:\n"]


@pytest.fixture(autouse=True)
def _strict_policy(db):
    set_policy(STRICT)


@pytest.fixture
def apply(tmp_path):
    def apply_file(source):
        file = tmp_path / "policy.yaml"
        file.write_text(source, encoding="utf-8")
        call_command("policy", "apply", str(file))

    return apply_file


def store_unchecked(source):
    """As an earlier version could."""
    PolicyVersion.objects.create(number=2, source=source, by="server")


@pytest.mark.parametrize("source", EMPTY + CUT_OFF)
def test_the_command_refuses_it(apply, source):
    with pytest.raises(CommandError, match="is refused"):
        apply(source)
    assert versions.current().source == STRICT


@pytest.mark.parametrize("verb", ["check", "diff", "apply"])
def test_empty_standard_input_is_refused_with_the_way_to_say_no_rules(monkeypatch, verb):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO()))
    with pytest.raises(CommandError, match=r"is empty.*write \{\}"):
        call_command("policy", verb, "-")


def test_a_file_that_is_cut_off_is_refused_with_its_line(apply):
    with pytest.raises(CommandError, match=r"Line 2: .*cut off.*`rules: \[\]`"):
        apply("min_confidence: 0.7\nrules:\n")


@pytest.mark.parametrize("action", ["preview", "propose"])
def test_the_console_refuses_it(cast, client, action):
    client.force_login(cast.operator.user)
    form = {"source": "", "reason": "export", "action": action}
    assert "The policy is empty" in client.post("/controls/policy/edit/", form).text


def test_an_empty_proposal_from_before_cannot_be_approved(cast):
    request = change_requests.propose_policy(cast.operator, "{}", "export")
    request.subject["args"]["source"] = "\n"
    Approval.objects.update(subject=request.subject)
    with pytest.raises(ValidationError, match="is empty"):
        change_requests.decide(cast.maker, request, "approve", request.digest, "")


@pytest.mark.parametrize("source", ["{}", "# none, on purpose\n---\n{}\n", "rules: []"])
def test_no_rules_can_be_said_on_purpose(apply, source):
    apply(source)
    assert versions.current().policy.rules == ()


@pytest.mark.parametrize("source", ["\n", "# nothing\n", "rules:\n"])
def test_one_that_is_already_stored_still_loads(source):
    store_unchecked(source)
    assert versions.current().policy.rules == ()


def test_a_stored_empty_policy_is_shown_as_a_file_that_applies(apply, capsys):
    store_unchecked("\n")
    call_command("policy", "show")
    apply(capsys.readouterr().out)
    assert versions.current().source == "{}\n"


def test_showing_and_applying_the_default_policy_changes_nothing(apply, capsys):
    PolicyVersion.objects.all().delete()
    call_command("policy", "show")
    apply(capsys.readouterr().out)
    assert "in force already, as version 0" in capsys.readouterr().out
