import re
import shlex
import subprocess

from django.core.management import call_command

from tests.installation import AGENTOPS, PROJECT, Installation
from tests.waiting import until


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (PROJECT / page).read_text("utf-8"), re.S)


def test_the_state_diagram_is_the_generated_one(capsys):
    call_command("states")
    assert blocks("docs/design.md", "mermaid") == [capsys.readouterr().out]


def test_the_readme_example_runs(tmp_path):
    (tmp_path / "billing.py").write_text(*blocks("README.md", "python"))
    with Installation(tmp_path, cwd=tmp_path, AGENTOPS_APPS="billing") as site:
        reviewer = site.up().add_user("reviewer", "reviewer")
        # Another terminal has neither the variable nor the directory.
        del site.env["AGENTOPS_APPS"]
        submit = re.search(r"agentops (submit .*)", blocks("README.md", "sh")[1])[1]
        with subprocess.Popen(
            [AGENTOPS, *shlex.split(submit)],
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
