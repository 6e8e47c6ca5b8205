import pytest

from agentops.sdk import upstreams
from agentops.sdk.documents import Mistakes


@pytest.mark.parametrize(
    ("servers", "cause"),
    [
        ('"git": {"command": "x", "trused": true}', "Did you mean 'trusted'"),
        ('"git": {"command": "${NO_SUCH_VARIABLE}"}', "NO_SUCH_VARIABLE is not set"),
        ('"git": {}', "either a command or a url"),
        ('"git": {"url": "crm.example"}', "starts with https://"),
        ('"my__git": {"command": "x"}', "name a server like"),
        ('"git": {"command": "x"},', "not valid JSON"),
    ],
)
def test_a_mistake_in_the_file_is_named(servers, cause):
    with pytest.raises(Mistakes, match=cause):
        upstreams.read(f'{{"mcpServers": {{{servers}}}}}')


def test_a_file_that_was_written_for_a_client_is_read(monkeypatch):
    monkeypatch.setenv("CRM_KEY", "hush")
    crm = '{"command": "crm", "env": {"KEY": "${CRM_KEY}", "PORT": 80}, "autoApprove": ["x"]}'
    servers = upstreams.read(f'{{"mcpServers": {{"crm": {crm}, "old": {{"disabled": true}}}}}}')
    assert (list(servers), servers["crm"].env) == (["crm"], {"KEY": "hush", "PORT": "80"})
