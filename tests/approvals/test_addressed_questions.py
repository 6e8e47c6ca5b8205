"""Questions for the submitter alone, or for one group."""

import pytest
from django.core.exceptions import PermissionDenied

from agentops import agent
from agentops.accounts.available_checkers import who_can_decide
from agentops.sdk.errors import DefinitionError
from tests.driving import begin, decide, pending, run
from tests.office import MODEL, call


def asking(who, **options):
    return run(begin(lambda run: run.ask("Which seat?", who=who), **options))


def test_only_the_submitter_can_answer(cast):
    task = asking("submitter", by=cast.agent)
    assert who_can_decide(pending(task)) == [cast.agent.user.username]
    with pytest.raises(PermissionDenied, match="for whoever started the task"):
        decide(cast.reviewer, task, "answer", results=["1A"])
    decide(cast.agent, task, "answer", results=["7C"])
    assert run(task).result == "7C"


def test_it_is_in_no_other_inbox_and_its_page_says_whose_it_is(cast, web):
    task = asking("submitter", by=cast.operator)
    assert "Which seat?" in web.operator.get("/approvals/").text
    for path in ("/approvals/", "/approvals/?tab=pending"):
        assert "Which seat?" not in web.reviewer.get(path).text
    assert "for whoever started" in web.reviewer.get(f"/approvals/{pending(task).pk}/").text


def test_reviewers_are_asked_if_nobody_has_submitted_the_task(cast):
    task = asking("submitter")
    decide(cast.reviewer, task, "answer", results=["1A"])
    assert run(task).result == "1A"


def test_only_the_group_can_answer_and_not_even_a_maker(cast, member):
    task = asking(" Legal ", by=cast.agent)
    for outsider in (cast.agent, cast.reviewer):
        with pytest.raises(PermissionDenied, match="group legal"):
            decide(outsider, task, "answer", results=["1A"])
    decide(member("lee", "legal"), task, "answer", results=["2B"])
    assert run(task).result == "2B"


def test_an_agent_can_keep_its_questions_for_its_submitter(office, cast):
    task = run(office.start(call("ask_person", question="Which?"), by=cast.agent, ask="submitter"))
    assert pending(task).addressee == cast.agent.user.pk


@pytest.mark.parametrize("who", ["", " ", ["legal"]])
def test_an_empty_or_odd_name_does_not_open_it_to_everyone(db, who):
    assert "who is" in asking(who).error
    with pytest.raises(DefinitionError, match="ask is"):
        agent("clerk", model=MODEL, ask=who)
