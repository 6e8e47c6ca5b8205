from tests.installation import Installation
from tests.packages.shop import Shop
from tests.waiting import until

APP = """
from agentops import workflow

@workflow
def greet(run):
    return {}
"""


def test_saved_code_is_picked_up_and_broken_code_is_not(tmp_path):
    app = tmp_path / "greeting.py"
    app.write_text(APP.format(1))
    with Installation(tmp_path, cwd=tmp_path, AGENTOPS_APPS="greeting") as site:
        agent = site.up("--reload").add_user("agent", "agent")

        def greeting():
            return agent.get(f"/tasks/{agent.submit('greet')}", wait=60)["result"]

        app.write_text(APP.format("("))
        until(lambda: "goes on running" in site.output())
        assert ("SyntaxError" in site.output(), greeting()) == (True, 1)
        app.write_text(APP.format(2))
        until(lambda: "Reloaded" in site.output())
        beating = site.sql("SELECT part FROM tasks_heartbeat ORDER BY part")
        assert (beating, greeting()) == ([("clock",), ("worker",)], 2)
        assert site.interrupt() == 0


def test_a_stop_during_a_reload_still_lets_the_attempt_end(tmp_path):
    shop = Shop(tmp_path / "shop")
    with Installation(tmp_path, cwd=shop.directory, AGENTOPS_APPS="shop") as site:
        agent, held = site.up("--reload").add_user("agent", "agent"), shop.hold("crate")
        task = agent.submit("shipping", names=["crate"])
        until(shop.calls)
        (shop.directory / "new.py").touch()
        until(lambda: "Warm shutdown" in site.output())
        site.supervisor.terminate()
        until(lambda: "Stopping once" in site.output())
        held.unlink()
        until(lambda: site.supervisor.poll() is not None)
        assert 'ship(name="crate"): succeeded' in site.command("task", "show", task)
