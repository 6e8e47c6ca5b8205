import json
import os
import subprocess

import pytest

from tests.coding.conftest import PROGRAM

FILES = {
    "claude-code": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "cursor": ".cursor/hooks.json",
}


def install(folder, agent, *options):
    variables = os.environ | {"AGENTOPS_TOKEN": "aops_secret"}
    argv = [*PROGRAM, "install", agent, *options]
    return subprocess.run(argv, cwd=folder, env=variables, capture_output=True, text=True)


def settings_file(folder, agent, content):
    (path := folder / FILES[agent]).parent.mkdir()
    path.write_text(content)
    return path


@pytest.mark.parametrize("agent", FILES)
def test_it_keeps_what_is_there_and_adds_its_hooks_once(agent, tmp_path):
    own = {"command": "./lint"}
    event, own = ("preToolUse", own) if agent == "cursor" else ("PreToolUse", {"hooks": [own]})
    path = settings_file(tmp_path, agent, json.dumps({"name": "café", "hooks": {event: [own]}}))
    path.chmod(0o600)
    assert "Added" in install(tmp_path, agent).stdout
    first = path.read_text()
    assert "already" in install(tmp_path, agent).stdout
    assert path.read_text() == first
    assert "aops_secret" not in first

    install(tmp_path, agent, "--wait", "300")
    settings = json.loads(path.read_text())
    kept, ours = settings["hooks"][event]
    (hook,) = ours.get("hooks", [ours])
    assert (settings["name"], kept) == ("café", own)
    assert f"hook {agent} --wait 300" in hook["command"]
    assert hook["timeout"] == 320
    assert path.stat().st_mode & 0o777 == 0o600


def test_the_installed_command_blocks_even_if_the_program_is_gone(tmp_path):
    install(tmp_path, "codex", "--program", "./gone", "--file", "managed.json")
    hooks = json.loads((tmp_path / "managed.json").read_text())["hooks"]
    codes = {
        event: subprocess.run(entry["hooks"][0]["command"], shell=True, cwd=tmp_path).returncode
        for event, (entry,) in hooks.items()
    }
    assert [event for event, code in codes.items() if code == 2] == ["PreToolUse"]


def test_cursor_is_told_to_fail_closed(tmp_path):
    install(tmp_path, "cursor")
    settings = json.loads((tmp_path / FILES["cursor"]).read_text())
    assert settings["version"] == 1
    assert settings["hooks"]["preToolUse"][0]["failClosed"] is True


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{\n"a": 1,}', "line 2"),
        ("[]", "not a JSON object"),
        ('{"a": 1, "a": 2}', "'a' twice"),
        ('{"hooks": []}', '"hooks" is not an object'),
        ('{"hooks": {"Stop": {}}}', '"hooks.Stop" is not a list'),
    ],
)
def test_a_broken_file_is_left_alone(content, cause, tmp_path):
    path = settings_file(tmp_path, "claude-code", content)
    done = install(tmp_path, "claude-code")
    assert done.returncode == 1
    assert cause in done.stderr
    assert path.read_text() == content
