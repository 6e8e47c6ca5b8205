"""Makes the demo's invoices as PDFs. A real desk would fetch them from where they were scanned."""

from agentops import File, Money

A5_POINTS = (420, 595)


def invoice_pdf(number: str, account: str, total: Money) -> File:
    """Return a one-page invoice. The same arguments always give the same bytes."""
    kind = "Credit note" if total.amount < 0 else "Invoice"
    rows = [
        (20, account.replace("-", " ").title()),
        (14, f"{kind} {number}"),
        (11, "Goods and services, as ordered"),
        (14, f"Total: {total}"),
        (11, f"Pay to the account {account}, within 30 days."),
    ]
    text = " ".join(f"/F1 {size} Tf ({row}) Tj 0 -36 Td" for size, row in rows)
    return File(f"{number}.pdf", _one_page(f"BT 48 520 Td {text} ET"))


def _one_page(drawing: str) -> bytes:
    """Return a PDF whose only page has these drawing operators."""
    font = "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>"
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 {A5_POINTS[0]} {A5_POINTS[1]}] "
        f"/Resources << /Font << /F1 {font} >> >> /Contents 4 0 R >>",
        f"<< /Length {len(drawing)} >>\nstream\n{drawing}\nendstream",
    ]
    # The index at the end gives the place of each object, in entries of exactly twenty bytes.
    body, index = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        index += f"{len(body):010d} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    trailer = (
        f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF\n"
    )
    return (body + index + trailer).encode("ascii")
