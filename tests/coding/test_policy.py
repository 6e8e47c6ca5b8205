"""A coding agent's calls at the gate, in the loop guard and on the review page."""

import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agentops import starter
from agentops.console import coding_display
from agentops.guards.policy import lint
from agentops.guards.policy.parser import parse
from agentops.stack.errors import StackError
from agentops.tasks.models import Step
from audit.now import now
from tests.coding.conftest import POLICY, latest_task
from tests.driving import advance, pending, run_all, set_policy
from tests.pages import open_request
from tests.test_docs import blocks

WITH_ITS_EXAMPLES = re.sub(r"^  # (- name|  )", r"  \1", POLICY, flags=re.M)
ALLOWS_ALL = POLICY + "  - {name: all, match: {tool: '*'}, then: allow}\n"


@pytest.fixture
def call(api):
    def call(tool, report=None, metadata=None, **args):
        """Returns "ran", or else the call's status."""
        body = {"tool": tool, "args": args, "conversation": "c", "claimant": "me"}
        body["metadata"] = {"cwd": "/code/shop"} | (metadata or {})
        answer = api.agent.post("/calls", body).json()
        if not answer["go_ahead"]:
            return answer["status"]
        api.agent.post(f"/calls/{answer['id']}/report", report or {"result": args})
        return "ran"

    set_policy(POLICY)
    return call


def reasons():
    return " ".join(pending(latest_task()).reasons)


def patch(*headers):
    return "\n".join(
        ["*** Begin Patch", *(f"*** {each}\n-a\n+b" for each in headers), "*** End Patch"]
    )


def test_init_writes_only_the_policy_and_never_over_another(tmp_path):
    starter.main([str(tmp_path), "--coding-agents"])
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"policy.yaml": POLICY}
    with pytest.raises(StackError, match="exists already"):
        starter.main([str(tmp_path), "--coding-agents"])


@pytest.mark.parametrize("source", [POLICY, WITH_ITS_EXAMPLES], ids=["as written", "examples"])
def test_the_policy_has_no_warning(source):
    assert lint.warnings(parse(source)) == []


@pytest.mark.parametrize(
    ("rule", "warning"),
    [
        ("{tool: Edit, command: ls}", "never applies"),
        ("""{tool: Bash, when: 'args.command.startsWith("ls")'}""", "Use `command`"),
    ],
)
def test_a_rule_that_misleads_gets_a_warning(rule, warning):
    (found,) = lint.warnings(parse(f"{POLICY}  - {{name: a, match: {rule}, then: allow}}"))
    assert warning in found


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("rules: [{name: a, match: {command: 'ls && pwd'}, then: allow}]", "write one command"),
        ("tools: {Bash: {coding_agent: shell, effect: read}}", "has the effect `once`"),
        ("tools: {pay: {coding_agent: other, amount: total}}", "cannot go with coding_agent"),
    ],
)
def test_a_bad_policy_is_refused_with_its_cause(source, cause):
    with pytest.raises(Exception, match=cause):
        parse(source)


def test_reads_pass_and_everything_else_goes_to_a_person(call):
    assert call("Read", file_path="a.py") == "ran"
    assert call("TodoWrite", todos=[]) == "ran"
    assert call("Shell", command="git log -3 | cat") == "ran"
    assert call("Bash", command="git status && rm -rf .") == "pending"
    assert reasons() == "No rule allows this: rm -rf ."
    assert call("Edit", file_path="a.py", old_string="a", new_string="b") == "pending"
    assert call("WebFetch", url="https://example.com") == "pending"
    assert call("mcp__db__query", command="ls") == "pending"


def test_each_command_of_a_line_may_have_its_own_rule(call):
    set_policy(WITH_ITS_EXAMPLES)
    assert call("Bash", command="git status && npm test | tail -5") == "ran"
    assert call("Bash", command="npm test && npm publish") == "pending"


def test_what_cannot_be_parsed_goes_to_a_person_whatever_the_rules_say(call):
    set_policy(ALLOWS_ALL)
    assert call("Bash", command="make") == "ran"
    assert call("Bash", command="$TOOL --go") == "pending"
    assert "because it uses a variable" in reasons()
    assert call("Bash", command=["ls"]) == "pending"
    assert call("Write", content="a") == "pending"


def test_the_rules_in_the_docs_do_what_they_say(call):
    (rules,) = blocks("docs/building/coding-agents.md", "yaml")
    set_policy(POLICY.partition("\nrules:")[0] + "\n" + rules)
    assert call("Bash", command="git status && pytest -q tests") == "ran"
    assert call("Bash", command="ls; echo $(sudo git push origin --force)") == "denied"
    assert call("Bash", command="cat config/.env") == "pending"
    assert call("Read", file_path=".env") == "pending"
    assert call("Read", file_path="a.py") == "ran"


def test_edits_can_be_allowed_within_the_project(call):
    set_policy(WITH_ITS_EXAMPLES)
    assert call("Write", file_path="src/a.py", content="") == "ran"
    assert call("Write", file_path=".claude/worktrees/fix/.gitignore", content="") == "ran"
    assert call("Write", file_path="/code/shop/../other/a.py", content="") == "pending"
    assert call("apply_patch", command=patch("Update File: a", "Add File: /etc/a")) == "pending"


def test_no_rule_lets_the_agent_change_its_own_settings(call):
    set_policy(ALLOWS_ALL)
    link = {"file_path": "notes", "real_path": "/code/shop/.claude/settings.json"}
    statuses = [
        call("Write", file_path=".claude/settings.local.json", content=""),
        call("Write", file_path="/home/a/.CODEX/config.toml", content=""),
        call(
            "Write", file_path="C:\\code\\.cursor\\hooks.json", content="", metadata={"cwd": "C:\\"}
        ),
        call("apply_patch", command=patch(r"Add File: .codex/a\..\../../hooks.json")),
        call("Write", file_path=".claude/worktrees/a/../../settings.json", content=""),
        call("Write", file_path="/etc/claude-code/managed-settings.json", content=""),
        call("Write", file_path="notes", content="", metadata=link),
        call("Write", file_path="settings.json", content="", metadata={"cwd": "/a/.claude"}),
        call("Edit", file_path=".git/config", old_string="a", new_string="b"),
        call("Delete", path=".cursor"),
        call("apply_patch", command=patch("Update File: a", "Move to: .codex/hooks.json")),
        call("Bash", command="rm -r .claude"),
        call("Bash", command="rm -r .cl*"),
        call("Bash", command="dd of=.codex/hooks.json"),
    ]
    assert statuses == ["pending"] * len(statuses)
    assert "settings of the agent" in reasons()
    assert call("Bash", command="cat .claude/settings.json") == "ran"


def test_twenty_rounds_of_edit_and_test_are_no_loop(call):
    set_policy(WITH_ITS_EXAMPLES)
    for number in range(20):
        assert call("Edit", file_path="a.js", old_string="a", new_string=str(number)) == "ran"
        assert call("Bash", {"result": "1 failed"}, command="npm test") == "ran"


def test_the_same_command_is_a_loop_only_with_the_same_output(call):
    assert [call("Bash", {"result": n}, command="ls") for n in (1, 2, 3, 3, 3)] == [
        *["ran"] * 4,
        "denied",
    ]


def test_a_repeated_command_costs_no_more_queries_as_the_session_grows(call):
    counts = []
    for number in range(12):
        with CaptureQueriesContext(connection) as queries:
            assert call("Bash", {"result": number}, command="ls") == "ran"
        counts.append(sum('FROM "tasks_step"' in query["sql"] for query in queries))
    assert counts[-1] == counts[3]


def test_a_slow_command_can_be_a_loop_too(call):
    for _ in range(2):
        call("Bash", command="ls")
        advance(120)
        Step.objects.filter(task=latest_task()).update(finished_at=now())
    assert call("Bash", command="ls") == "denied"


def test_failures_open_no_breaker(call):
    for number in range(7):
        assert call("Bash", {"error": "interrupted"}, command=f"ls {number}") == "ran"
        run_all()


def test_a_command_is_summarized_without_a_word_that_would_need_translating(call):
    call("Bash", command="git add .\ngit push")
    assert latest_task().title == "Bash: git add . ⏎ git push"
    assert pending(latest_task()).summary == "Bash: git add . ⏎ git push"


def test_a_command_is_shown_as_a_command(call, web):
    call("Bash", command=(command := "git add '<b>'\ngit push"))
    page = open_request(web.reviewer, latest_task())
    assert page.html.select_one("#command pre").text == command
    assert [part.text for part in page.html.select("#parts code")] == ["git add '<b>'", "git push"]
    assert "/code/shop" in page.words("#action")


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("Edit", {"file_path": "f", "old_string": "same\na\n", "new_string": "same\nb\n"}),
        ("MultiEdit", {"file_path": "f", "edits": [{"old_string": "a", "new_string": "b"}]}),
        ("apply_patch", {"command": patch("Update File: f")}),
    ],
)
def test_an_edit_is_shown_as_a_diff(call, web, tool, args):
    call(tool, **args)
    page = open_request(web.reviewer, latest_task())
    assert page.words("h1") == f"{tool}: f"
    assert (page.words(".diff .danger"), page.words(".diff .ok")) == ("-a", "+b")


def test_a_write_is_compared_with_the_file_that_it_replaces(hook, web):
    (hook.folder / "real.py").write_text("one\ntwo\n")
    (hook.folder / "link.py").symlink_to("real.py")
    hook.send(hook.before("Write", {"file_path": "link.py", "content": "one\n<i>\u202e\n"}))
    page = open_request(web.reviewer, latest_task())
    assert (page.words(".diff .danger"), page.words(".diff .ok")) == ("-two", "+<i>\\u202e")
    assert f"through a link, to {hook.folder}/real.py" in page.words("#action")


def test_a_huge_edit_is_cut_and_says_so(call, web):
    call("Write", file_path="f", content="line\n" * 5000)
    assert "2000 more lines are not shown" in open_request(web.reviewer, latest_task()).words()


def test_emptying_a_file_whose_text_is_unknown_is_not_shown_as_no_change():
    (diff,) = coding_display.describe("edit", {"file_path": "a", "content": ""}, {}).diffs
    assert diff.when_empty == "The new text is empty."


def test_polling_with_a_sleep_is_no_loop(call):
    set_policy(POLICY + '  - {name: pauses, match: {command: "sleep *"}, then: allow}\n')
    for _ in range(3):
        assert call("Bash", command="sleep 120 && ls") == "ran"
        advance(120)
        Step.objects.filter(task=latest_task()).update(finished_at=now())
