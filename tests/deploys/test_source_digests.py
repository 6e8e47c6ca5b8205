"""A workflow's version changes with the files that it may use, and with no others."""

import sys
from importlib import import_module

import pytest

from agentops.sdk import registry, source_digests

APPS = ["books.billing", "greeting"]
FILES = {
    "books/__init__.py": "",
    "books/billing.py": """
import json
from agentops import workflow
from .rates import RATE

@workflow
def bill(run):
    from books import taxes
""",
    "books/rates.py": "from shared_factor import FACTOR\nRATE = FACTOR",
    "books/taxes.py": "raise SystemExit('It is imported only when the workflow runs.')",
    "books/unused.py": "",
    "shared_factor.py": "FACTOR = 10",
    "greeting.py": "from agentops import workflow\n@workflow\ndef greet(run): ...",
}


@pytest.fixture
def apps(tmp_path, monkeypatch):
    (tmp_path / "books").mkdir()
    for name, source in FILES.items():
        (tmp_path / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    for app in APPS:
        import_module(app)
    yield tmp_path
    for name in ("books", "books.billing", "books.rates", "shared_factor", "greeting"):
        del sys.modules[name]


@pytest.mark.parametrize(
    ("edited", "changed"),
    [
        ("books/billing.py", {"bill", "plan"}),
        ("books/__init__.py", {"bill", "plan"}),
        ("books/rates.py", {"bill", "plan"}),
        ("books/taxes.py", {"bill", "plan"}),
        ("shared_factor.py", {"bill", "plan"}),
        ("greeting.py", {"greet", "plan"}),
        ("books/unused.py", set()),
    ],
)
def test_an_edit_changes_the_workflows_that_import_its_file(apps, edited, changed):
    assert "plan" in registry.workflows
    before = source_digests.of_workflows(APPS)
    (apps / edited).write_text(FILES[edited] + "\n# Edited")
    after = source_digests.of_workflows(APPS)
    assert {name for name in ("bill", "greet", "plan") if before[name] != after[name]} == changed
