"""Formats log records with their task and step: as JSON, or as text for a terminal."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

from agentops.sdk.context import active_step, active_task
from agentops.sdk.http.url_masking import mask_urls
from audit.redact import masked
from audit.text import escape_unprintable


class JsonFormatter(logging.Formatter):
    """Writes each record as one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(self.fields(record))

    def fields(self, record: logging.LogRecord) -> dict[str, Any]:
        """Return the record's fields that have a value, with secrets masked."""
        task, step = getattr(record, "task", None), None
        if running_step := active_step.get(None):
            task, step = running_step.task_id, running_step.position
        elif get_task_and_step := active_task.get(None):
            task, step = get_task_and_step()
        traceback = mask_urls(self.formatException(record.exc_info)) if record.exc_info else None
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": mask_urls(record.getMessage()),
            "task": task,
            "step": step,
            "traceback": traceback,
        }
        return masked({name: value for name, value in fields.items() if value})


class TextFormatter(JsonFormatter):
    """Writes the same fields for a person to read."""

    def format(self, record: logging.LogRecord) -> str:
        fields = self.fields(record)
        where = "".join(f" {name}={fields[name]}" for name in ("task", "step") if name in fields)
        text = "\n".join(fields[name] for name in ("message", "traceback") if name in fields)
        # Indented and escaped, so that a tool's text can neither forge a line nor move the cursor.
        shown = "\n".join(escape_unprintable(line) for line in text.split("\n"))
        head = f"{fields['time']} {fields['level']} {fields['logger']}{where}"
        return f"{head}: {shown}".replace("\n", "\n  ")
