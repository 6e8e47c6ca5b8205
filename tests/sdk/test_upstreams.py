import pytest

from agentops.sdk import upstreams
from agentops.sdk.documents import Mistakes


@pytest.mark.parametrize(
    ("servers", "cause"),
    [
        ('"git": {"command": "x", "trused": true}', "Did you mean 'trusted'"),
        ('"git": {}', "either a command or a url"),
        ('"git": {"url": "crm.example"}', "starts with https://"),
        ('"my__git": {"command": "x"}', "name a server like"),
        ('"git": {"command": "x"},', "not valid JSON"),
    ],
)
def test_a_mistake_in_the_file_is_named(servers, cause):
    with pytest.raises(Mistakes, match=cause):
        upstreams.read(f'{{"mcpServers": {{{servers}}}}}')
