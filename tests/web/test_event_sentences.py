import re
from pathlib import Path

import pytest

from agentops.accounts import users
from agentops.web.event_sentences import known_names, sentence
from audit.models import Event
from tests.driving import Shop, run, start


def test_each_event_that_the_docs_list_has_a_sentence_of_its_own():
    page = (Path(__file__).parents[2] / "docs/reference/audit-events.md").read_text()
    table = page.partition("| Family")[2].partition("\n\n")[0]
    families = re.findall(r"^\| `([a-z_]+)` \| (.*) \|$", table, re.M)
    listed = {
        f"{family}.{name}" for family, names in families for name in re.findall(r"`(\w+)`", names)
    }
    assert listed == set(known_names())


@pytest.mark.parametrize(
    "body", [{}, {"input": 5, "before": [], "roles": "x", "decision": {}, "summary": ["{who}"]}]
)
def test_a_sentence_is_made_whatever_the_body_holds(body):
    for name in [*known_names(), "from.a_later_version"]:
        text = sentence(Event(action=name, actor="ana", tool="pay", body=body))
        assert text[0].isalpha()
        assert "{" not in text


def test_each_change_to_an_account_reads_differently(cast):
    changes = [
        {"roles": ["operator"]},
        {"groups": ["finance"]},
        {"password": "a long enough password"},
        {"reset_sign_in": True},
        {"active": False},
        {"active": True},
    ]
    for change in changes:
        users.change(cast.maker, "reviewer", **change)
    told = [sentence(event) for event in Event.objects.filter(action="user.changed").order_by("pk")]
    assert [text.removeprefix("maker changed the account of reviewer: ") for text in told] == [
        "added the role operator; removed the role reviewer",
        "added the group finance",
        "set a new password",
        "reset its second factor and its link to the provider",
        "deactivated it",
        "reactivated it",
    ]


def test_an_undoing_does_not_read_as_another_success(db):
    run(start(Shop().shop, items="lamp unsold"))
    successes = Event.objects.filter(action="attempt.succeeded").order_by("pk")
    assert [sentence(event).partition(":")[0] for event in successes] == ["Done", "Undone"]


def test_a_name_with_braces_stays_text():
    event = Event(action="channel.added", actor="{call}", body={"channel": "{who.__class__}"})
    assert sentence(event) == "{call} added the notification channel {who.__class__}"
