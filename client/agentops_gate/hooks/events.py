"""Reads a coding agent's hook event, and turns it into a proposal or a report."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentops_gate.hooks.agents import CODEX, CURSOR, Agent, Moment

SHELL_TOOLS = {"Bash", "Shell"}
# A model words these anew each time, and they do not change what the command does.
NOT_PART_OF_A_COMMAND = {"description", "timeout"}
# Their results are whole files, which have no place in an audit trail.
FILE_TOOLS = {"Read", "Grep", "Edit", "MultiEdit", "Write", "NotebookEdit", "view_image"}
# A Cursor that is too old for the events of all tools has these. `install` does not add them.
CURSOR_SHELL_EVENTS = {"beforeShellExecution": "preToolUse", "afterShellExecution": "postToolUse"}
MAX_OUTPUT_CHARS = 2000
MAX_OLD_FILE_BYTES = 100_000
# The first line of the error of a command that ran to its end.
EXIT_CODE = re.compile(r"[^\n]{0,40}\bexit[^\n]{0,30}\bcode:? (\d{1,3})\b", re.IGNORECASE)


class InvalidEvent(Exception):
    """The hook's input is not an event that it knows."""


class Event:
    """One hook event. A property raises InvalidEvent if a field that it needs is missing or bad."""

    def __init__(self, agent: Agent, fields: dict[str, Any]) -> None:
        self.agent, self._fields = agent, fields
        name = self._text("hook_event_name")
        if agent is CURSOR and name in CURSOR_SHELL_EVENTS:
            name, command = CURSOR_SHELL_EVENTS[name], fields.get("command")
            self._fields = fields | {
                "tool_name": "Shell",
                "tool_input": {"command": command},
                "tool_use_id": digest(command),
                "tool_output": fields.get("output"),
            }
        if name not in agent.moments:
            raise InvalidEvent(f"the hook of {agent.name} takes no event {name[:60]!r}")
        self.moment = agent.moments[name]

    @property
    def session(self) -> str:
        return self._text(self.agent.session_field)

    @property
    def tool(self) -> str:
        """The tool's name, in the characters that the server takes."""
        return re.sub(r"[^\w.:-]", "_", self._text("tool_name"))

    @property
    def tool_use(self) -> str:
        """What the events before and after one run of a tool have in common."""
        return self._text("tool_use_id")

    @property
    def folder(self) -> str:
        """Where the agent works. Cursor gives no `cwd` for some tools."""
        roots = self._fields.get("workspace_roots")
        if not self._fields.get("cwd") and isinstance(roots, list) and roots:
            return str(roots[0])
        return str(self._fields.get("cwd") or Path.cwd())

    @property
    def args(self) -> dict[str, Any]:
        given = self._fields.get("tool_input")
        if not isinstance(given, dict):
            raise InvalidEvent("its tool_input is not an object")
        if self.tool not in SHELL_TOOLS:
            return given
        if not isinstance(given.get("command"), str):
            raise InvalidEvent("its command is not text")
        return {name: given[name] for name in given if name not in NOT_PART_OF_A_COMMAND}

    @property
    def may_outlive_turn(self) -> bool:
        """Whether the tool may be reported after the turn has ended.

        A subagent may work in the background, and Codex leaves a long command running.
        """
        is_subagent = bool(self._fields.get("agent_id"))
        return is_subagent or (self.agent is CODEX and self.tool in SHELL_TOOLS)

    def proposal(self) -> dict[str, Any]:
        """Return the body of `POST /calls`."""
        args, description = self.args, ""
        if self.tool in SHELL_TOOLS:
            description = str(self._fields["tool_input"].get("description") or "")
        return {
            "tool": self.tool,
            "args": args,
            "conversation": f"{self.agent.name}:{self.session}",
            "because": description,
            "metadata": {"agent": self.agent.name, "cwd": self.folder} | self.about_file(),
        }

    def report(self, secret: str) -> dict[str, Any]:
        """Return the body of `POST /calls/{id}/report`, with `secret` kept out of it."""
        fields = self._fields
        if self.moment == Moment.AFTER_TOOL:
            return {
                "result": self._result(
                    fields.get("tool_response", fields.get("tool_output")), secret
                )
            }
        error = str(
            fields.get("error") or fields.get("error_message") or fields.get("reason") or ""
        )
        if self.moment == Moment.TOOL_DECLINED or fields.get("failure_type") == "permission_denied":
            reason = _excerpt(error, secret)
            return {"error": f"The agent's own permissions declined it. {reason}", "not_done": True}
        was_cut_short = fields.get("is_interrupt") or fields.get("failure_type") == "timeout"
        if self.tool in SHELL_TOOLS and not was_cut_short and (ended := EXIT_CODE.match(error)):
            # A command that fails has run all the same, so there is nothing to find out.
            return {"result": {"exit_code": int(ended[1])} | self._result(error, secret)}
        return {"error": _excerpt(error, secret) or "It failed, and its agent did not say why."}

    def _result(self, response: Any, secret: str) -> dict[str, Any]:
        """Return the end of the output, and a digest of it all, which the loop guard compares."""
        if isinstance(response, dict) and "stdout" in response:
            streams = (response["stdout"], response.get("stderr"))
            output = "\n".join(str(stream) for stream in streams if stream)
        else:
            output = response if isinstance(response, str) else json.dumps(response)
        result: dict[str, Any] = {"output_digest": digest(output)}
        if isinstance(response, dict) and response.get("interrupted"):
            result["interrupted"] = True
        if isinstance(response, dict) and response.get("backgroundTaskId"):
            result["left_running"] = True
        return result if self.tool in FILE_TOOLS else {"output": _excerpt(output, secret)} | result

    def about_file(self) -> dict[str, str]:
        """Return what only this machine knows: where a link leads, and what a write replaces."""
        given = self.args.get("file_path") or self.args.get("notebook_path")
        if self.tool not in FILE_TOOLS or not isinstance(given, str):
            return {}
        path = Path(self.folder, given).resolve()
        known = {"file_path": given, "real_path": str(path)}
        with suppress(OSError, UnicodeError):
            if (
                self.tool == "Write"
                and path.is_file()
                and path.stat().st_size <= MAX_OLD_FILE_BYTES
            ):
                known["old_content"] = path.read_bytes().decode().replace("\0", r"\0")
        return known

    def _text(self, name: str) -> str:
        value = self._fields.get(name)
        if not (isinstance(value, str) and value):
            raise InvalidEvent(f"it has no {name}")
        return value


def digest(*values: Any) -> str:
    """Return a short digest of some JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def _excerpt(output: str, secret: str) -> str:
    """Return the end of a tool's output, in characters that the server can store."""
    text = output.replace(secret, "[token]")
    text = text if len(text) <= MAX_OUTPUT_CHARS else "…" + text[1 - MAX_OUTPUT_CHARS :]
    return text.replace("\0", r"\0").encode(errors="backslashreplace").decode()
