import json
from pathlib import Path

import pytest

from agentops.sdk import mcp_config
from agentops.sdk.yaml_reader import Mistakes


@pytest.mark.parametrize(
    ("servers", "cause"),
    [
        ('"git": {"command": "x", "trused": true}', "Did you mean 'trusted'"),
        ('"git": {"command": "${NO_SUCH_VARIABLE}"}', "NO_SUCH_VARIABLE is not set"),
        ('"git": {}', "either a command or a url"),
        ('"git": {"url": "crm.example"}', "starts with https://"),
        ('"my__git": {"command": "x"}', "name a server like"),
        ('"git": {"command": "x"} "crm": {}', "not valid JSON"),
        (r'"git": {"command": "C:\Users\git"}', "not valid JSON"),
        ('"git": "x"', "'git'.*expected keys with values"),
        ('"a b": {"command": "x"}, "a.b": {"command": "x"}', "also called a_b"),
        ('"crm": {"type": "sse", "url": "https://crm.example"}', "'crm'.*streamable HTTP"),
        ('"crm": {"url": "https://crm.example", "oauth": {"clientId": "1"}}', "cannot sign in"),
        ('"git": {"command": "x", "sandboxEnabled": true}', "no sandbox"),
        ('"git": {"command": "x", "tools": []}', "Deny the others in the policy"),
        ('"git": {"command": "x", "envFile": "/no/such/file"}', "envFile cannot be read"),
        ('"git": {"command": "${workspaceFolder}/x"}', "not in a project's .vscode"),
    ],
)
def test_a_mistake_in_the_file_is_named(servers, cause):
    with pytest.raises(Mistakes, match=cause):
        mcp_config.read(f'{{"mcpServers": {{{servers}}}}}')


def test_a_file_that_was_written_for_a_client_is_read(monkeypatch):
    monkeypatch.setenv("CRM_KEY", "hush")
    crm = '{"command": "crm", "env": {"KEY": "${CRM_KEY}", "PORT": 80}, "autoApprove": ["x"]}'
    servers = mcp_config.read(f'{{"mcpServers": {{"crm": {crm}, "old": {{"disabled": true}}}}}}')
    assert (list(servers), servers["crm"].env) == (["crm"], {"KEY": "hush", "PORT": "80"})


VS_CODE = """{
  // Asked for when the server starts.
  "inputs": [{"type": "promptString", "id": "api-key"}, {"id": "region", "default": "eu"},],
  "servers": {
    /* "old": {"command": "x"}, */
    "My Notes": {
      "type": "stdio",
      "command": "node",
      "args": ["${workspaceFolder}${/}server.js", "https://notes.example/*,]*/",],
      "env": {"KEY": "${input:api-key}", "REGION": "${input:region}", "UNSET": null},
      "envFile": "${workspaceFolder}/.env",
      "dev": {"watch": "*.js"},
    },
  },
}"""


@pytest.fixture
def read_vs_code(tmp_path, monkeypatch):
    monkeypatch.setenv("MCP_INPUT_API_KEY", "hush")
    (tmp_path / ".env").write_text("# Local\nREGION=us\nPASSWORD='a${b}'\n")
    return lambda: mcp_config.read(VS_CODE, tmp_path / ".vscode" / "mcp.json")["My_Notes"]


def test_comments_and_trailing_commas_are_dropped_only_outside_strings(read_vs_code):
    assert read_vs_code().args[1:] == ("https://notes.example/*,]*/",)


def test_the_workspace_is_the_project_that_holds_the_file(read_vs_code, tmp_path):
    server = read_vs_code()
    assert server.args[0] == str(tmp_path / "server.js")
    assert server.cwd == str(tmp_path)


def test_inputs_and_the_env_file_fill_the_environment(read_vs_code):
    assert read_vs_code().env == {"KEY": "hush", "REGION": "eu", "PASSWORD": "a${b}"}


def test_an_input_without_a_value_names_the_variable_to_set(read_vs_code, monkeypatch):
    monkeypatch.delenv("MCP_INPUT_API_KEY")
    with pytest.raises(Mistakes, match="Set the variable MCP_INPUT_API_KEY"):
        read_vs_code()


GIT = {"git": {"command": "x"}}


@pytest.mark.parametrize(
    "document",
    [
        {"globalShortcut": "Ctrl+Space", "preferences": {}, "mcpServers": GIT},
        {"numStartups": 3, "projects": {}, "mcpServers": GIT},
        {"editor.tabSize": 2, "mcp": {"servers": GIT}},
    ],
)
def test_a_clients_own_settings_are_ignored(document):
    assert list(mcp_config.read(json.dumps(document))) == ["git"]


def test_a_misspelt_section_is_not_taken_for_an_empty_one():
    with pytest.raises(Mistakes, match="neither the key"):
        mcp_config.read(json.dumps({"mcpservers": GIT}))


def test_the_file_for_all_of_a_users_projects_has_no_workspace():
    source = json.dumps({"mcpServers": {"git": {"command": "${workspaceFolder}"}}})
    with pytest.raises(Mistakes, match="has no value"):
        mcp_config.read(source, Path.home() / ".cursor" / "mcp.json")


def test_text_that_looks_like_an_input_stays_text_in_other_clients_files():
    source = json.dumps({"mcpServers": {"git": {"command": "${input:x}"}}})
    assert mcp_config.read(source)["git"].command == "${input:x}"


@pytest.mark.parametrize(
    ("title", "name"),
    [
        ("crm-eu_2", "crm-eu_2"),
        ("Brave Search", "Brave_Search"),
        ("@acme/crm.v2", "acme_crm_v2"),
        ("io.github.example/a-very-long-server-name", "io_github_example_a-v_99fb52fa"),
        ("地图", "server_41ab2e0e"),
    ],
)
def test_a_servers_name_becomes_a_prefix_for_tools(title, name):
    assert list(mcp_config.read(json.dumps({"mcpServers": {title: {"command": "x"}}}))) == [name]
