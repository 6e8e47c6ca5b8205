from agentops.accounts import users
from agentops.accounts.callers import THE_SERVER
from agentops.guards.policy import versions
from tests.driving import Desk, run, set_policy, start

EDIT = "/controls/policy/edit/"
SOURCE = "rules:\r\n  - {name: <b>closed, match: {tool: transfer}, then: deny}"


def form(action, **more):
    return {"action": action, "source": SOURCE, "reason": "so", "replaces": "0"} | more


def test_a_change_from_its_preview_to_the_tables(web):
    run(start(Desk().pay))
    assert "1 would have been decided differently" in web.operator.post(EDIT, form("preview")).text
    request = web.operator.post(EDIT, form("propose")).url
    assert "waits for a second operator" in web.auditor.get("/controls/policy/").text
    page = web.maker.get(request)
    assert "+rules:" in page.text
    assert "Pay 90 USD to acme" in page.text
    web.maker.post(request, {"decision": "approve", "digest": page.context["approval"].digest})
    assert "<td>&lt;b&gt;closed" in web.auditor.get("/controls/policy/").text
    assert "-min_confidence" in web.auditor.get("/controls/policy/1/").text
    assert web.auditor.get("/controls/policy/2/").status_code == 404


def test_a_bad_or_stale_change_keeps_its_text(web):
    bad = web.operator.post(EDIT, form("propose", source="\nrule: mine"))
    assert bad.status_code == 422
    assert "Line 2: rule" in bad.text
    assert "rule: mine" in bad.text
    set_policy("min_confidence: 0.9")
    stale = web.operator.post(EDIT, form("propose"))
    assert stale.status_code == 409
    assert "-min_confidence: 0.9" in stale.text
    assert versions.current().number == 1


def test_the_only_operator_is_warned_before_proposing(web):
    assert "Nobody could approve your change" not in web.operator.get(EDIT).text
    users.change(THE_SERVER, "maker", roles=["admin"])
    assert "Nobody could approve your change" in web.operator.get(EDIT).text
