import json
import logging

from agentops import tool
from agentops.site import log_formatters
from tests.driving import begin, run


def test_a_log_line_has_its_task_and_step_and_no_secret(db, caplog):
    logger = logging.getLogger("app")
    speak = tool(name="speak", effect="read")(lambda n: logger.warning("password=hunter2\nforged"))
    caplog.handler.setFormatter(log_formatters.JsonFormatter())
    task = run(begin(lambda run: [speak(1), speak(2), logger.warning("done")]))
    lines = [json.loads(line) for line in caplog.text.splitlines()]
    assert [(each["task"], each["step"]) for each in lines] == [
        (str(task.pk), n) for n in (1, 2, 2)
    ]
    assert lines[0]["message"] == "password=[redacted]\nforged"
    as_text = log_formatters.TextFormatter().format(caplog.records[0])
    assert as_text.endswith("app: password=[redacted]\n  forged")
