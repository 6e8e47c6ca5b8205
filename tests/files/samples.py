"""Small but real documents, and a workflow that takes one."""

from base64 import b64decode
from io import BytesIO

from agentops import File, Run, tool, workflow
from agentops.tasks.files import access

PNG = b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
SCRIPT = b"<script>document.title = 'ran'</script>"


def pdf(text="Invoice 1001"):
    """One page that says this."""
    page = f"BT /F1 24 Tf 40 240 Td ({text}) Tj ET"
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 420 300] /Contents 4 0 R"
        " /Resources << /Font << /F1 5 0 R >> >> >>",
        f"<< /Length {len(page)} >>\nstream\n{page}\nendstream",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ]
    body, table = "%PDF-1.4\n", "xref\n0 6\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    trailer = f"trailer\n<< /Size 6 /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF\n"
    return (body + table + trailer).encode()


INVOICE = File("invoice.pdf", pdf())
SCAN = File("scan.png", PNG)


def upload(caller, file):
    return access.upload(caller, file.name, file.media_type, BytesIO(file.read()))


def declare_filing():
    """A workflow whose one call needs a review, and reads the document."""

    @tool
    def send_document(to: str, document: File) -> int:
        return len(document.read())

    @workflow
    def filing(run: Run, document: File, to: str = "acme") -> int:
        return send_document(to, document)

    return filing
