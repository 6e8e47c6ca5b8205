import sys
from importlib import import_module
from types import SimpleNamespace

import pytest

import agentops.demo

MODULES = ("troubles", "bank", "mail", "desk", "support", "brief")


@pytest.fixture
def demo(engine, tmp_path, monkeypatch):
    """Imported afresh, because what a test declares ends with it."""
    monkeypatch.setenv("AGENTOPS_HOME", str(tmp_path))
    demo = SimpleNamespace(**{name: import_module(f"agentops.demo.{name}") for name in MODULES})
    demo.make = lambda service, trouble: engine.run(
        demo.troubles.make_trouble, service=service, trouble=trouble
    )
    demo.outbox = lambda: [file.read_text() for file in tmp_path.glob("demo-outbox/*")]
    demo.spent = lambda: [
        str(250_000 - bank.balance()) for bank in (demo.bank.main, demo.bank.reserve)
    ]
    yield demo
    for name in (*MODULES, "assistant"):
        if sys.modules.pop(f"agentops.demo.{name}", None):
            delattr(agentops.demo, name)
