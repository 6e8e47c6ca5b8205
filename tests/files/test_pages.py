"""Files in the console's pages and forms, and in `agentops submit`."""

import json
from dataclasses import dataclass

import pytest
from bs4 import BeautifulSoup
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command
from django.template.loader import render_to_string

from agentops import File, Run, workflow
from agentops.sdk import files
from agentops.tasks.models import Task
from audit.models import FileContent
from tests.driving import decide, run, start
from tests.files.samples import INVOICE, SCAN, SCRIPT, declare_filing, upload
from tests.pages import open_page, open_request, open_task

PAGE = File("<b>page.html", SCRIPT)


@dataclass
class Bill:
    number: int
    pdf: File


@pytest.fixture
def booking(db):
    @workflow
    def booking(run: Run, bill: Bill, scans: list[File], cover: File | None = None) -> int:
        return sum(len(file.read()) for file in (bill.pdf, *scans))

    return booking


def chosen(file):
    return SimpleUploadedFile(file.name, file.read(), "application/octet-stream")


def documents(rf, caller, shown, **options):
    request = rf.get("/")
    request.user, request.session = caller.user, {}
    context = {"request": request, "files": [file.describe() for file in shown], **options}
    return BeautifulSoup(render_to_string("files/_documents.html", context), "html5lib")


def test_a_file_in_a_value_is_a_link_with_its_name_and_size(cast, web):
    task = run(start(declare_filing(), cast.agent, document=upload(cast.agent, PAGE)))
    page = open_request(web.reviewer, task)
    assert f"<b>page.html {PAGE.size} bytes" in page.words("#arguments")
    assert web.reviewer.get(page.link("#arguments a.file")).getvalue() == SCRIPT


def test_pdfs_and_images_are_shown_and_others_are_links(cast, rf):
    for file in (INVOICE, SCAN, PAGE):
        upload(cast.maker, file)
    html = documents(rf, cast.maker, [INVOICE, SCAN, PAGE, INVOICE])
    assert [each["title"] for each in html.select("details[open] iframe")] == ["invoice.pdf"]
    assert html.img["src"] == f"/files/{SCAN.sha256}/scan.png?type=image/png"
    assert [each.text for each in html.select("a.file")] == ["<b>page.html"]


def test_folded_documents_are_closed_and_cost_no_query(cast, rf, django_assert_num_queries):
    with django_assert_num_queries(0):
        html = documents(rf, cast.maker, [INVOICE, SCAN], folded=True)
    assert len(html.select("details:not([open]) [loading=lazy]")) == 2


def test_a_file_that_has_gone_says_so_only_to_those_who_could_see_it(cast, web, rf):
    task = run(start(declare_filing(), cast.agent, document=upload(cast.agent, INVOICE)))
    upload(cast.agent, SCAN)
    FileContent.objects.filter(pk=INVOICE.sha256).delete()

    gone, unknown = documents(rf, cast.reviewer, [INVOICE, SCAN]).select(".document")
    assert "no longer stored" in gone.text
    assert "There is no such file" in unknown.text
    link = open_task(web.reviewer, task).link("a.file")
    assert "no longer stored" in open_page(web.reviewer, link).words()
    assert web.reviewer.get(f"{link}&framed").text.startswith("This file is no longer stored")


def test_a_frame_never_starts_a_download(cast, web, rf):
    disguised = File("invoice.pdf", SCRIPT)
    upload(cast.maker, disguised)
    response = web.maker.get(documents(rf, cast.maker, [disguised]).iframe["src"])
    assert response["Content-Type"] == "text/plain; charset=utf-8"
    assert response.text == "This file is not what its type says, so it is not shown."


def test_the_start_form_keeps_its_uploads_when_it_is_refused(web, booking):
    form = open_page(web.operator, "/tasks/new/?workflow=booking")
    assert form.has("#start[enctype='multipart/form-data'] [name='input.scans:upload'][multiple]")

    refused = form.send({"input.bill.number": "x", "input.bill.pdf:upload": chosen(INVOICE)})
    assert refused.error_beside("input.scans:upload") == "Choose a file."
    assert refused.words(".kept-file a") == "invoice.pdf"

    refused.send({"input.bill.number": "7", "input.scans:upload": [chosen(SCAN), chosen(PAGE)]})
    task = run(Task.objects.get())
    assert task.input["bill"] == {"number": 7, "pdf": INVOICE.describe()}
    assert task.result == INVOICE.size + SCAN.size + PAGE.size


def test_a_file_past_the_limit_is_refused_beside_its_field(web, monkeypatch):
    declare_filing()
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 10)
    form = open_page(web.operator, "/tasks/new/?workflow=filing")
    refused = form.send({"input.document:upload": chosen(INVOICE)})
    assert "up to 25 MB" in refused.error_beside("input.document:upload")
    assert not FileContent.objects.exists()


def test_too_many_files_are_refused_with_the_bound(web, booking):
    form = open_page(web.operator, "/tasks/new/?workflow=booking")
    refused = form.send({"input.scans:upload": [chosen(SCAN) for _ in range(101)]})
    assert refused.status == 400
    assert "up to 100 files" in refused.words("body")
    assert not FileContent.objects.exists()


def test_the_start_form_takes_no_file_that_someone_else_has_uploaded(cast, web):
    declare_filing()
    form = open_page(web.operator, "/tasks/new/?workflow=filing")
    refused = form.send({"input.document": json.dumps(upload(cast.agent, INVOICE))})
    assert "There is no file 'invoice.pdf'" in refused.words("body")
    assert not Task.objects.exists()


def test_an_edit_keeps_the_file(cast, web):
    task = run(start(declare_filing(), cast.agent, document=upload(cast.agent, INVOICE)))
    page = open_request(web.reviewer, task)
    assert page.words("#edit .kept-file a") == "invoice.pdf"
    page.send({"args.to": "north"}, form="form:has([name='args.to'])", decision="edit")
    decide(cast.second_reviewer, run(task))
    assert run(task).result == INVOICE.size
    assert task.steps.get().input == {"to": "north", "document": INVOICE.describe()}


def test_the_command_uploads_files(db, tmp_path):
    @workflow
    def bundle(run: Run, cover: File, scans: list[File]) -> list[str]:
        return [f"{file.name} {file.read().decode()}" for file in (cover, *scans)]

    for name in "abc":
        (tmp_path / name).write_text(name.upper())
    given = [f"cover={tmp_path}/a", f"scans[]={tmp_path}/b", f"scans[]={tmp_path}/c"]
    call_command("submit", "bundle", *(f"--file={each}" for each in given))
    assert run(Task.objects.get()).result == ["a A", "b B", "c C"]

    with pytest.raises(CommandError, match="cannot be read: No such file"):
        call_command("submit", "bundle", f"--file=cover={tmp_path}/d")
    with pytest.raises(CommandError, match="names cover twice"):
        call_command("submit", "bundle", f"--file={given[0]}", f"--file={given[0]}")
