"""Files in a browser: from the start form to the reviewer, and on to a worker."""

from playwright.sync_api import expect

from agentops import File
from agentops.sdk.files import MAX_FILE_BYTES
from tests.e2e.accessibility import findings
from tests.e2e.conftest import ended, follow
from tests.files.samples import INVOICE, SCAN, SCRIPT

# Over the 2 MiB that any other request may have.
LARGE = File("export.bin", bytes(3 * 2**20))
DRAWING = File("drawing.svg", b'<svg xmlns="http://www.w3.org/2000/svg">' + SCRIPT + b"</svg>")
DISGUISED = File("disguised.pdf", SCRIPT)


def choose(page, *files):
    chosen = [{"name": f.name, "mimeType": f.media_type, "buffer": f.read()} for f in files]
    page.get_by_label("Documents").set_input_files(chosen)


def test_uploads_reach_the_reviewer_and_the_tool_and_nothing_in_them_runs(site, browser):
    sent = [INVOICE, SCAN, LARGE, DRAWING, DISGUISED]
    reviewer = site.add_user("rita", "reviewer")
    page = site.staff.sign_in(browser)
    page.goto("/tasks/new/?workflow=share")
    choose(page, *sent)
    page.get_by_label("Copies").fill("two")
    follow(page.get_by_role("button", name="Start the task"))
    expect(page.locator(".kept-file a")).to_have_text([file.name for file in sent])
    assert findings(page) == []
    page.get_by_label("Copies").fill("2")
    follow(page.get_by_role("button", name="Start the task"))
    task = page.url.split("/")[-2]

    request = reviewer.request_of(task)
    page = reviewer.sign_in(browser)
    page.goto(request["url"])
    assert findings(page) == []
    for file in (DRAWING, DISGUISED):
        with page.expect_download() as download:
            page.locator("#arguments").get_by_role("link", name=file.name).click()
        assert download.value.path().read_bytes() == file.read()
    assert page.url == request["url"]
    follow(page.locator("#arguments").get_by_role("link", name=SCAN.name))
    assert page.evaluate("document.images[0].naturalWidth") == 1
    assert page.evaluate("window.origin") == "null"

    reviewer.decide(request)
    assert ended(reviewer, task)["result"] == 2 * sum(file.size for file in sent)


def test_the_form_says_at_once_that_a_file_is_too_large(site, browser, tmp_path):
    (tmp_path / "large.bin").write_bytes(bytes(MAX_FILE_BYTES + 1))
    page = site.staff.sign_in(browser)
    page.goto("/tasks/new/?workflow=share")
    page.get_by_label("Documents").set_input_files(tmp_path / "large.bin")
    assert "25 MB" in page.get_by_label("Documents").evaluate("(input) => input.validationMessage")
