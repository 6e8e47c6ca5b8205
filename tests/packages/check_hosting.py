"""The shop of docs/building/hosted-tools.md, in an environment with only Django and the client."""

import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

from tests.e2e.conftest import ended
from tests.packages.environments import outside, run
from tests.test_docs import blocks

FIRST_ORDERS = """
from django.contrib.auth.models import User
from orders.models import Order

customer = User.objects.create_user("customer")
Order.objects.bulk_create(Order(number, customer.pk) for number in ("A-1", "A-2"))
"""


def test_an_approved_refund_is_made_once_although_its_host_is_killed(environments, tmp_path):
    app, tools, submitting, _ = blocks("docs/building/hosted-tools.md", "python")
    # Only the waits are shorter than in the manual.
    (tmp_path / "refunds.py").write_text(app.replace('"shop",', '"shop", timeout=6, settle=0,'))
    folder = shutil.copytree(Path(__file__).with_name("webshop"), tmp_path / "webshop")
    (folder / "orders/agentops_tools.py").write_text(tools)
    manage = [environments["shop"].python, "manage.py"]
    run(*manage, "migrate", "--run-syncdb", cwd=folder)
    run(*manage, "shell", "-c", FIRST_ORDERS, cwd=folder)

    server = environments["wheel"]
    with server.installation(tmp_path / "site", cwd=tmp_path, AGENTOPS_APPS="refunds") as site:
        shop, reviewer = site.up().add_user("shop", "agent"), site.add_user("checker", "reviewer")
        own = {"AGENTOPS_URL": site.url, "AGENTOPS_TOKEN": shop.token, "no_proxy": "*"}

        @contextmanager
        def serving(**more):
            env = outside(site.env) | own | more
            with subprocess.Popen([*manage, "serve_tools"], cwd=folder, env=env) as host:
                try:
                    yield host
                finally:
                    host.kill()

        for order, moment in (("A-1", "after"), ("A-2", "before")):
            code = f"{submitting.replace('A-1', order)}\nprint(task.id)"
            task = run(*manage, "shell", "-v0", "-c", code, cwd=folder, **own)
            with serving(KILLED=moment) as host:
                request = reviewer.request_of(task)
                assert order not in dict(refunds_in(folder))
                reviewer.decide(request)
                assert host.wait(120) == -signal.SIGKILL
            with serving() as host:
                assert ended(shop, task)["result"].startswith("refund-")
                host.terminate()
                assert host.wait(60) == 0

    assert refunds_in(folder) == [("A-1", 25), ("A-2", 25)]
    assert environments["shop"].opened_in_the_checkout() == []


def refunds_in(folder):
    with closing(sqlite3.connect(folder / "shop.sqlite3")) as database:
        return database.execute("SELECT order_id, amount FROM orders_refund ORDER BY 1").fetchall()
