"""docs/contributing.md walks through one call. This holds that page to what really runs."""

import re
import sys
from pathlib import Path

from tests.driving import Desk, begin, run, usd
from tests.installation import PROJECT

ROW = re.compile(r"^\| \d+ \| `(\S+\.py)` \| `(\S+)` \|", re.MULTILINE)


def test_an_allowed_call_runs_the_listed_functions_in_the_listed_order(db):
    listed = ROW.findall((PROJECT / "docs/contributing.md").read_text())
    desk, entered = Desk(category="internal"), []

    def note(frame, event, _):
        if event == "call":
            file = "/".join(Path(frame.f_code.co_filename).parts[-2:])
            entered.append((file, frame.f_code.co_qualname))

    def pay(run):
        sys.setprofile(note)
        try:
            return desk.transfer("acme", usd("90"))
        finally:
            sys.setprofile(None)

    assert run(begin(pay)).state == "completed"
    assert len(listed) == 10
    assert [each for each in entered if each in listed] == listed
