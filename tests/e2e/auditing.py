"""Asks the console an auditor's question, with one search and one click."""

from types import SimpleNamespace

from tests.e2e.conftest import follow


def ask(page, words, row=""):
    """Who approved it, what did they see, and did it stay done? `row` is in the row to click."""
    page.goto("/audit/")
    page.get_by_label("Search").fill(words)
    follow(page.get_by_role("button", name="Search"))
    follow(page.locator("#actions tbody tr", has_text=row).first.get_by_role("link"))
    return SimpleNamespace(
        what=page.locator("h1").inner_text(),
        review=page.locator("#review").inner_text(),
        seen=page.locator("#decisions").inner_text(),
        outcome=page.locator("#action [data-outcome]").get_attribute("data-outcome"),
        evidence=page.locator("#completeness").get_attribute("data-verdict"),
    )
