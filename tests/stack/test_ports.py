from agentops.stack import ports
from agentops.stack.home import Home
from tests.ports import free_port


def test_the_servers_of_a_home_get_different_ports_before_any_listens(tmp_path, monkeypatch):
    few = [free_port() for _ in range(3)]
    monkeypatch.setattr(ports, "CANDIDATES", few)
    monkeypatch.setattr(ports, "MAX_TRIES", len(few))
    for number in range(10):
        home = Home(tmp_path / str(number))
        home.assign_port("web", few[0])
        assert {home.port("postgres"), home.port("valkey")} == set(few[1:])


def test_a_server_keeps_its_port_unless_the_web_is_told_to_use_it(tmp_path):
    home, usual = Home(tmp_path), free_port()
    home.assign_port("postgres", usual)
    assert home.usable_port("postgres") == usual
    home.assign_port("web", usual)
    assert home.usable_port("postgres") != usual
