"""One line for each record, with its task and step: JSON, or for a terminal, text."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

from agentops.sdk.context import active_step, active_task
from agentops.sdk.http.url_masking import mask_urls
from audit.redact import masked


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(self.fields(record))

    def fields(self, record: logging.LogRecord) -> dict[str, Any]:
        task, step = getattr(record, "task", None), None
        if current := active_step.get(None):
            task, step = current.task_id, current.position
        elif in_hand := active_task.get(None):
            task, step = in_hand()
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": mask_urls(record.getMessage()),
            "task": task,
            "step": step,
            "traceback": record.exc_info and mask_urls(self.formatException(record.exc_info)),
        }
        return masked({name: value for name, value in fields.items() if value})


class TextFormatter(JsonFormatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = self.fields(record)
        where = "".join(f" {name}={fields[name]}" for name in ("task", "step") if name in fields)
        text = "\n".join(fields[name] for name in ("message", "traceback") if name in fields)
        # Indented and escaped, so that a tool's text can neither forge a line nor move the cursor.
        shown = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
        head = f"{fields['time']} {fields['level']} {fields['logger']}{where}"
        return f"{head}: {shown}".replace("\n", "\n  ")
