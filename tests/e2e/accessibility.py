"""What axe finds on a page in either theme, and whether the page fits a phone."""

from axe_playwright_python.sync_playwright import Axe

PHONE = {"width": 360, "height": 640}


def axe_findings(page):
    serious = """async (options) => (await axe.run({resultTypes: ["violations"], ...options}))
        .violations.filter((each) => ["serious", "critical"].includes(each.impact))
        .map((each) => `${each.id}: ${each.nodes[0].html.slice(0, 200)}`)"""
    page.evaluate(Axe().axe_script)
    for theme, rules in (("light", {}), ("dark", {"runOnly": ["color-contrast"]})):
        page.emulate_media(color_scheme=theme)
        yield from (f"{theme}, {finding}" for finding in page.evaluate(serious, rules))


def phone_findings(page):
    desk = page.viewport_size
    page.set_viewport_size(PHONE)
    if (width := page.evaluate("document.documentElement.scrollWidth")) > PHONE["width"]:
        yield f"{width} px wide on a phone"
    page.set_viewport_size(desk)


def findings(page):
    """With everything on the page unfolded."""
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    return [*axe_findings(page), *phone_findings(page)]
