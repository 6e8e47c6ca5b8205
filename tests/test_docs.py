import re
import shlex
import subprocess

import pytest
from django.core.management import call_command, get_commands, load_command_class

from agentops import File, Money, tool
from agentops.accounts.callers import THE_SERVER
from agentops.guards.policy.parser import parse
from agentops.tasks import sent_events
from tests.driving import pending, run, run_all, set_policy, start_calling
from tests.installation import AGENTOPS, PROJECT, Installation
from tests.waiting import until


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (PROJECT / page).read_text("utf-8"), re.S)


def test_the_state_diagram_is_the_generated_one(capsys):
    call_command("states")
    assert blocks("docs/reference/design.md", "mermaid") == [capsys.readouterr().out]


@pytest.mark.parametrize(
    "page",
    [
        "deploying/install",
        "deploying/backup",
        "deploying/upgrade",
        "deploying/people",
        "deploying/single-sign-on",
        "deploying/teams",
        "deploying/policy",
        "deploying/notifications",
        "deploying/monitoring",
        "deploying/audit-feed",
        "deploying/audit-proof",
        "deploying/audit-retention",
        "guides/runbook",
        "tutorial/first-workflow",
    ],
)
def test_the_commands_in_the_manual_exist_with_their_options(page):
    lines = re.findall(r"^agentops (.*)", "".join(blocks(f"docs/{page}.md", "sh")), re.M)
    commands = [shlex.split(line, comments=True) for line in lines]
    managed = [(name, rest) for name, *rest in commands if name not in ("init", "up")]
    assert managed
    for name, rest in managed:
        command = load_command_class(get_commands()[name], name)
        command.create_parser("agentops", name).parse_args(rest)


def test_the_readme_example_runs(tmp_path):
    (tmp_path / "billing.py").write_text(*blocks("README.md", "python"))
    with Installation(tmp_path, cwd=tmp_path, AGENTOPS_APPS="billing") as site:
        reviewer = site.up().add_user_by_command("reviewer", "reviewer")
        # Another terminal has neither the variable nor the directory.
        del site.env["AGENTOPS_APPS"]
        submit = re.search(r"agentops (submit .*)", blocks("README.md", "sh")[1])[1]
        with subprocess.Popen(
            [AGENTOPS, *shlex.split(submit, comments=True)],
            env=site.env,
            cwd="/",
            stdout=subprocess.PIPE,
            text=True,
        ) as following:
            link = next(line for line in following.stdout if "Decide at" in line).split()[-1]
            (request,) = until(lambda: reviewer.every("/approvals"))
            assert (request["url"], request["summary"]) == (link, "Refund 42.00 USD to C-17")
            reviewer.decide(request)
            assert 'Completed: "sent with reference' in following.stdout.read()
        assert following.returncode == 0


@pytest.mark.parametrize(
    "page",
    [
        "deploying/policy",
        "reference/policy",
        "reference/breakers",
        "deploying/teams",
        "building/batches",
    ],
)
def test_the_policies_in_the_docs_are_valid(page):
    assert all(
        parse(source).policy.model_fields_set for source in blocks(f"docs/{page}.md", "yaml")
    )


@pytest.mark.parametrize(
    ("name", "args", "outcome"),
    [
        ("transfer", {"to": "north"}, ["finance"]),
        (
            "sign_contract",
            {"amount": Money("100001", "USD")},
            ["legal", "finance", *["directors"] * 2],
        ),
        ("delete_rows", {"table": "a"}, ["", ""]),
        ("delete_rows", {"ids": list(range(101))}, "failed"),
        ("send_email", {"to": "desk@example.com"}, "completed"),
        ("send_email", {"to": "x@elsewhere.example, desk@example.com"}, [""]),
    ],
)
def test_the_recipes_do_what_they_say(db, name, args, outcome):
    set_policy(blocks("docs/deploying/policy.md", "yaml")[-1])
    called = tool(name=name, **{"amount": "amount"} if "amount" in args else {})(
        lambda **args: None
    )
    task = run(start_calling(called, **args))
    assert (task.state if task.is_final else pending(task).terms.queue()) == outcome


def first_example(page):
    declared = {}
    exec(blocks(f"docs/building/{page}.md", "python")[0], declared)
    return declared


def test_the_invoice_in_the_docs_is_paid_after_its_approval(engine):
    task = engine.run(first_example("workflows")["pay_invoice"], number="INV-1")
    assert task.approval.summary == "Pay 120.00 USD to north-paper"
    task.approve()
    assert task.result == "receipt-1"


def test_the_trip_in_the_docs_is_rolled_back(engine):
    task = engine.run(first_example("recovery")["book_trip"], city="Lisbon")
    engine.advance(5)
    assert task.state == "rolled_back"
    assert task.error == "book_hotel: Permanent: no room is free"


def test_the_delivery_in_the_docs_waits_for_its_event(engine):
    task = engine.run(first_example("long-tasks")["follow_delivery"], order="A-1")
    assert task.waiting_for == "event"
    task.send("delivered", {"place": "reception"})
    assert task.result == "A-1 was left at reception"


def test_the_agent_in_the_docs_runs(engine):
    declared = {}
    exec(*blocks("docs/building/agents.md", "python"), declared)
    support, amount = declared["support"], Money("42.00", "USD")
    engine.script(support, {"refund": {"customer": "C-17", "amount": amount}}, "Refunded.")
    task = engine.run(support, prompt="Settle C-17")
    task.approve()
    assert task.result == "Refunded."


def test_the_example_of_files_runs(engine):
    declared = {}
    exec(*blocks("docs/building/files.md", "python"), declared)
    task = engine.run(declared["countersign"], to="north", contract=File("a.pdf", b"%PDF-"))
    assert task.approval.summary == "Send stamped-a.pdf to north"
    task.approve()
    assert task.result == "16 bytes sent"


def test_the_batch_in_the_docs_runs(engine):
    example = {}
    exec(*blocks("docs/building/batches.md", "python"), example)
    invoices = [
        example["Invoice"](n, "north", Money(5, "GBP"), File("a.pdf", b"%PDF-")) for n in "12"
    ]
    task = engine.run(example["month_end"], invoices=invoices)
    task.approve(drop=[2])
    assert task.result == 1


def test_the_mailbox_in_the_docs_runs(engine):
    example = {}
    exec(
        next(each for each in blocks("docs/building/long-tasks.md", "python") if "mailbox" in each),
        example,
    )
    filed = engine.fake(example["file_letter"])
    task = engine.run(example["mailbox"])
    for number in range(101):
        sent_events.send(THE_SERVER, task.id, "letter", f"letter {number}")
    sent_events.send(THE_SERVER, task.id, "letter", None)
    run_all()
    assert task.continued_as.result == 101
    assert filed[-1] == {"number": 101, "text": "letter 100"}


def test_every_link_in_the_manual_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    pages, broken, reached = [PROJECT / "README.md", *PROJECT.glob("docs/**/*.md")], [], set()
    for page in pages:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8")):
            path, _, anchor = link.partition("#")
            reached.add(target := (page.parent / path).resolve() if path else page)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, link))
    assert broken == []
    assert set(pages[1:]) <= reached
