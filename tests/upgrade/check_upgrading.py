"""Each check that takes `new` or `finished` runs twice: on the old home, and on its backup."""

import json
from collections import Counter
from datetime import datetime

import pytest
from standardwebhooks import Webhook

from agentops import Money
from tests.packages.environments import run
from tests.provider import READ
from tests.upgrade import RELEASE
from tests.upgrade.before import KEYED_ORDER
from tests.upgrade.snapshots import differences
from tests.upgrade.test_released_migrations import CHECKSUMS, checksum_of
from tests.upgrade.world import Browser, call_through_gateway, totp_code
from tests.waiting import until

INSTALLED_COMMITS = """
import json
from importlib.metadata import distribution

for name in ("agentops-console", "agentops-gate"):
    print(json.loads(distribution(name).read_text("direct_url.json"))["vcs_info"]["commit_id"])
"""
IMPORTED_FILES = """
for name in ("agentops", "approvals", "audit", "agentops_gate"):
    print(__import__(name).__file__)
"""
NOT_COMPLETED = {
    "rejected": "rolled_back",
    "stuck undoing": "rolled_back",
    "sleeping": "cancelled",
    "failed": "failed",
}


def expected_effects(old):
    """The label of every effect that the work asks for, before and after the upgrade."""
    with_a_call = ["paid", "texted", "new text", "unapproved", "edited", "half approved"]
    with_a_call += ["approved in the halt", "in doubt", "escalated", "parent child"]
    with_a_call += ["behind a breaker", "over the limit", "own amount"]
    without = ["keyed", "degraded", "asking", "listening", "paused", "parent", "crashed"]
    without += ["parent quick child", "submitted in the halt"]
    undone = ["rejected", "stuck undoing", "sleeping"]
    values = [f"{when} {kind}" for when in ("released", "upgraded") for kind in old.kinds_of_value]
    return [
        *with_a_call,
        *(f"{name} {part}" for name in with_a_call + without for part in ("first", "last")),
        *(f"{name} {part}" for name in undone for part in ("first", "first undone")),
        *(label for name in ("agent", "plan", "failed") for label in (f"{name} first", name)),
        *(label for name in values for label in (f"{name} fetched", name)),
        *("planner", "nap", "INV-1", "INV-2", "small", "large", "new", "credit"),
    ]


class TestTheOldInstallation:
    def test_it_has_the_released_server_and_client(self, release, tmp_path):
        assert run(release.python, "-c", INSTALLED_COMMITS, cwd=tmp_path).split() == [RELEASE] * 2

    def test_it_imports_only_from_its_own_environment(self, old, release):
        files = run(release.python, "-c", IMPORTED_FILES, cwd=old.site.cwd).splitlines()
        assert [file.startswith(f"{release.bin.parent}/") for file in files] == [True] * 4

    def test_the_recorded_checksums_are_those_of_all_its_migrations(self, release):
        (packages,) = release.bin.parent.glob("lib/python*/site-packages")
        patterns = ["agentops/*/migrations/0*", "approvals/migrations/0*", "audit/migrations/0*"]
        files = [file for pattern in patterns for file in packages.glob(pattern)]
        assert {str(file.relative_to(packages)): checksum_of(file) for file in files} == CHECKSUMS

    def test_it_opened_no_file_of_the_checkout(self, old, release):
        assert release.opened_in_the_checkout() == []

    def test_a_task_waits_for_each_possible_reason(self, old):
        reasons = {task["waiting_for"] for task in old.snapshot["tasks"].values()}
        assert reasons - {None} == old.reasons_to_wait

    def test_an_approval_of_each_kind_is_pending(self, old):
        approvals = old.snapshot["approvals"].values()
        kinds = {each["kind"] for each in approvals if each["status"] == "pending"}
        assert kinds == {"call", "outcome", "escalation", "question", "change"}


class TestWhatWasStored:
    @pytest.mark.parametrize(
        "part",
        ["tasks", "steps", "plans", "approvals", "policy", "limits", "breakers", "schedules"],
    )
    def test_the_api_says_what_it_said_before(self, old, new, part):
        assert old.snapshot[part]
        changed = list(differences(old.snapshot[part], new.snapshot[part]))
        assert not changed, "\n".join(changed)

    def test_approvals_have_as_much_time_left_as_before(self, old, new):
        assert old.snapshot["time_left"]
        for id, (least, most) in old.snapshot["time_left"].items():
            new_least, new_most = new.snapshot["time_left"][id]
            assert max(least, new_least) <= min(most, new_most)

    def test_the_kill_switch_is_still_tripped(self, new):
        assert new.was_halted

    def test_old_tokens_keep_their_roles(self, new):
        users = (new.bot, new.bob, new.alice)
        assert [user.http.get("/policy").status_code for user in users] == [403, 200, 200]

    def test_a_password_is_not_enough_for_a_user_with_totp(self, new):
        with Browser(new.site.url) as browser:
            browser.enter_password(new.alice)
            assert not browser.is_signed_in()

    def test_the_old_totp_secret_signs_in(self, old, new):
        with Browser(new.site.url) as browser:
            # A code works once, and the present one may be the one that set TOTP up.
            code = totp_code(old.totp_secret, steps_ahead=1)
            browser.submit(browser.enter_password(new.alice), code=code)
            assert browser.is_signed_in()

    def test_the_pages_of_old_tasks_and_approvals_open(self, old, new):
        tasks = [id for name, id in old.tasks.items() if not name.startswith("released ")]
        approvals = old.snapshot["approvals"].values()
        pages = ["/", "/tasks/", "/approvals/", "/controls/", *(f"/tasks/{id}/" for id in tasks)]
        pages += [each["url"] for each in approvals if each["task"] in (None, *tasks)]
        with Browser(new.site.url) as browser:
            browser.enter_password(new.bob)
            answers = {page: browser.get(page, follow_redirects=False) for page in pages}
        assert [page for page, answer in answers.items() if answer.status_code != 200] == []

    def test_an_old_idempotency_key_gives_its_old_task(self, old, new):
        assert new.bot.http.post("/tasks", **KEYED_ORDER).json()["id"] == old.tasks["keyed"]


class TestTheWaitingWork:
    def test_old_approvals_are_decided_with_their_old_digests(self, finished):
        answers = finished.decisions.values()
        assert [answer.text for answer in answers if answer.status_code != 200] == []

    def test_whoever_chose_an_amount_before_the_upgrade_cannot_approve_it(self, finished):
        assert finished.approving_her_own_amount.status_code == 403

    def test_every_task_finishes(self, finished):
        still_open = finished.open_tasks()
        assert not still_open, "\n".join(still_open)

    def test_every_task_ends_as_it_should(self, finished):
        states = {task["id"]: task["state"] for task in finished.alice.every("/tasks")}
        ends = {name: states[id] for name, id in finished.tasks.items()}
        assert {name: end for name, end in ends.items() if end != "completed"} == NOT_COMPLETED

    def test_every_effect_happens_exactly_once(self, old, finished):
        labels = Counter(label for label, _ in finished.app.effects())
        assert labels == dict.fromkeys(expected_effects(old), 1)

    def test_tasks_go_on_with_what_they_were_given(self, finished):
        expected = {
            "in doubt": "receipt from the operator",
            "asking": repr(Money("45.00", "USD")),
            "listening": [{"to": "the door"}, {"by": "Ada"}],
            "parent": ["receipt for parent child", None],
            "plan": ["receipt for plan first", "receipt for plan"],
            "agent": "Shipped and paid.",
            "planner": "Planned and shipped.",
        }
        assert {name: finished.task(name)["result"] for name in expected} == expected

    def test_an_edited_call_runs_as_it_was_edited(self, finished):
        assert dict(finished.app.effects())["edited"] == "9.00 USD"

    def test_a_compensation_gets_the_old_result(self, finished):
        assert dict(finished.app.effects())["sleeping first undone"] == "receipt for sleeping first"

    def test_a_workflow_reads_old_checkpoints_as_the_release_did(self, old, finished):
        def results(when):
            return {kind: finished.task(f"{when} {kind}")["result"] for kind in old.kinds_of_value}

        assert results("upgraded") == results("released")

    def test_a_tool_gets_approved_values_as_it_did_from_the_release(self, old, finished):
        def arguments(when):
            details = dict(finished.app.effects())
            return {kind: details.get(f"{when} {kind}") for kind in old.kinds_of_value}

        assert arguments("upgraded") == arguments("released")

    def test_a_model_is_asked_only_for_the_replies_that_are_missing(self, finished, model):
        asked = sorted((heard.instructions[:5], heard.turn) for heard in model.heard)
        assert asked == [("Help.", 2), ("Plan.", 1)]

    def test_the_model_is_told_the_whole_conversation(self, finished, model):
        (heard,) = [each for each in model.heard if each.instructions.startswith("Help.")]
        assert [text for _, text, _ in heard.messages] == [
            "Settle order 7",
            "I ship it first.",
            "receipt for agent first",
            "Now I pay.",
            "receipt for agent",
        ]

    def test_replies_from_before_and_after_the_upgrade_are_in_the_metrics(self, finished):
        gauges = finished.alice.http.get(f"{finished.site.url}/metrics").text.splitlines()
        assert f'agentops_model_input_tokens{{workflow="support"}} {3.0 * READ}' in gauges

    def test_old_use_still_fills_a_limit(self, finished):
        assert finished.text_under_the_old_policy["waiting_for"] == "limit"

    def test_new_use_is_added_to_the_old(self, finished):
        used = {
            each["name"]: float(each["used"]) for each in finished.alice.get("/limits")["items"]
        }
        assert used == {"texts": 3, "daily total": 6 * 90 + 9 + 70 + 2000}

    def test_the_pending_policy_comes_into_force(self, finished):
        assert "calls: 9," in finished.alice.get("/policy")["source"]

    @pytest.mark.parametrize("number", ["INV-1", "INV-2"])
    def test_a_repeat_of_a_unique_call_gets_the_first_result(self, finished, number):
        assert finished.task(f"{number} again")["result"] == f"receipt for {number}"


class TestOutsideCalls:
    def test_an_offered_call_can_be_claimed(self, finished):
        assert finished.claims["offered"].json()["go_ahead"]["attempt"] == 1

    def test_a_claimed_call_is_refused_to_anyone_else(self, finished):
        assert finished.claims["claimed by another"].status_code == 409

    def test_its_claimant_gets_the_same_go_ahead_again(self, old, finished):
        again = finished.claims["claimed again"].json()["go_ahead"]
        assert list(differences(old.go_ahead, again)) == []

    @pytest.mark.parametrize("name", ["offered", "claimed"])
    def test_the_report_is_recorded(self, finished, name):
        assert finished.bot.get(f"/calls/{finished.tasks[name]}")["result"] == "refunded by hand"

    def test_a_repeat_through_the_gateway_is_the_old_call(self, old, finished):
        assert call_through_gateway(finished.bot, "credit")["id"] == old.tasks["credit"]

    def test_the_old_client_repeats_resumes_and_makes_calls(self, finished):
        assert finished.client_said == ["refunded small", "refunded large", "refunded new"]


class TestTheTrail:
    def test_it_verifies_with_the_old_key(self, old, finished):
        said = finished.site.command("audit", "verify", "--key", old.public_key)
        assert "sealed events are as they were" in said

    def test_an_old_call_is_one_action_with_its_approver(self, old, finished):
        actions = finished.alice.every("/audit/actions", task=old.tasks["half approved"])
        (reviewed,) = (action for action in actions if action["approvers"])
        assert (reviewed["approvers"], reviewed["outcome"]) == (["alice", "bob"], "done")

    def test_an_old_effect_that_is_undone_after_the_upgrade_says_so(self, old, finished):
        actions = finished.alice.every("/audit/actions", task=old.tasks["sleeping"], kind="call")
        assert [action["outcome"] for action in actions] == ["undone"]

    def test_no_old_task_is_called_complete_or_broken(self, old, finished):
        def verdict(task):
            return finished.alice.get(f"/audit/tasks/{task}")["verdict"]

        assert {verdict(task) for task in old.tasks.values()} == {"unproven"}
        assert verdict(finished.tasks["new text"]) == "complete"

    def test_the_old_export_verifies(self, old, new):
        said = new.site.command("audit", "verify", old.export, "--key", old.public_key)
        assert "sealed them" in said

    def test_the_old_archives_verify(self, old, new):
        files = list(old.archives.rglob("*.jsonl.gz"))
        assert files
        for file in files:
            assert "sealed them" in new.site.command("audit", "verify", file)

    def test_the_old_archives_can_be_searched(self, new):
        assert "We never ordered it" in new.site.command("audit", "search", "ordered", "--archives")


class TestTheClock:
    def test_a_webhook_is_signed_with_its_old_secret(self, old, finished, receiver):
        def about_the_plan():
            sent = receiver.sent_to("/erp")
            return [each for each in sent if json.loads(each[1])["data"]["task"] == task]

        task = old.tasks["plan"]
        headers, body = until(about_the_plan)[0]
        assert Webhook(old.webhook_secret).verify(body, headers)["data"]["task"] == task

    def test_people_are_told_on_their_old_channel(self, finished, receiver):
        assert until(lambda: [s for s in receiver.sent_to("/desk") if b"release" in s[1].lower()])

    def test_a_schedule_goes_on_firing(self, old, new):
        def fired_since():
            tasks = new.alice.every("/tasks", workflow="every_minute", state="completed")
            return [t for t in tasks if datetime.fromisoformat(t["created_at"]) > old.stopped_at]

        assert until(fired_since, seconds=90)
