"""Checks a whole plan against the tools and its input, before any of it runs."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic import PydanticUserError

from agentops.agents.plans import references
from agentops.agents.plans.references import PATH, Path
from agentops.agents.plans.schema import INPUT, Plan, PlanStep
from agentops.guards.policy.conditions import Condition
from agentops.sdk.errors import suggest, why_invalid
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json
from agentops.sdk.yaml_reader import Place

# CEL could not name a step that had one of these as its id.
RESERVED = {INPUT, "true", "false", "null", "in", "as", "if", "else", "for", "while", "return"}
RESERVED |= {"break", "const", "continue", "function", "import", "let", "loop", "package", "var"}
RESERVED |= {"namespace", "void"}
TEXT = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
METHOD = r"\.\w+\s*(?=\()"
OPERAND = rf'(?<![\w.])(?:""|-?\d[\d.]*|{PATH})'
COMPARISON = rf"(?=({OPERAND})\s*(?:[=!<>]=|[<>])\s*({OPERAND})(?![\w.(\[]))"
KINDS = {"string": "text", "integer": "a number", "number": "a number", "boolean": "true or false"}
TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}

Mistake = tuple[Place, str]


class PlanCheck:
    def __init__(self, plan: Plan, tools: Mapping[str, Tool[..., Any]], input: Json) -> None:
        self.plan, self.tools, self.input = plan, tools, input
        # The JSON schema of what each name stands for, at the step that is being checked.
        self.known: dict[str, Json] = {INPUT: _schema_of(input)}

    def mistakes(self) -> Iterator[Mistake]:
        for number, step in enumerate(self.plan.steps):
            for place, remark in self._of_step(step):
                yield ("steps", number, *place), remark
        yield from self._of_references(self.plan.result, ("result",))

    def _of_step(self, step: PlanStep) -> Iterator[Mistake]:
        if step.id in RESERVED or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", step.id):
            yield ("id",), f"{step.id!r} cannot be an id. Give it one like first_payment."
        elif step.id in self.known:
            yield ("id",), f"the id {step.id!r} is taken."
        if (tool := self.tools.get(step.tool)) is None:
            name = step.tool[:100]
            yield ("tool",), f"there is no tool {name!r}. {suggest(name, self.tools)}"
        else:
            yield from self._of_arguments(step, tool)
        yield from self._of_references(step.args, ("args",))
        yield from self._of_references(step.because, ("because",))
        if step.when:
            yield from self._of_condition(step.when, ("when",))
        self.known.setdefault(step.id, result_schema(tool) if tool else {})
        if step.repeat:
            yield from self._of_condition(step.repeat.until, ("repeat", "until"))

    def _of_arguments(self, step: PlanStep, tool: Tool[..., Any]) -> Iterator[Mistake]:
        signature = tool.signature
        for name, value in step.args.items():
            if not signature.takes(name):
                hint = suggest(name[:100], signature.parameters)
                yield ("args", name), f"{tool.name} has no argument {name[:100]!r}. {hint}"
                continue
            try:
                # What comes from an earlier step can be checked only once that has run.
                with suppress(references.Missing):
                    filled = references.filled(value, {INPUT: self.input})
                    signature.validate({name: references.fitted(tool, name, filled)})
            except Exception as error:  # Also the app's own validators.
                yield (("args", name), why_invalid(error))
        if all(map(signature.takes, step.args)):
            for name in signature.required:
                if name not in step.args:
                    yield ("args",), f"{tool.name} needs the argument {name!r}."

    def _of_references(self, value: Json, place: Place) -> Iterator[Mistake]:
        for where, path in references.found_in(value, place):
            if remark := self._of_path(path):
                yield where, remark + " Write $$ for a dollar sign." * (path[0] not in self.known)

    def _of_condition(self, source: str, place: Place) -> Iterator[Mistake]:
        names, code = Condition(source).names, re.sub(METHOD, " ", re.sub(TEXT, '""', source))
        paths = [references.path_of(each) for each in re.findall(rf"(?<![\w.]){PATH}", code)]
        # With `has`, a condition may well name what is not there.
        paths = [path[:1] for path in paths] if "has(" in code else paths
        for path in dict.fromkeys(paths):
            if path[0] in names and (remark := self._of_path(path)):
                yield place, remark
        if self._kind(code.strip()) not in (None, "true or false"):
            yield place, f"{source[:100]} is neither true nor false. Compare it with something."
        # CEL would say that "90" is not 90, and that it is more than "100".
        for sides in re.findall(COMPARISON, code):
            kinds = [self._kind(side) for side in sides]
            if "an amount" in kinds:
                amount = sides[kinds.index("an amount")]
                yield place, f"{amount} is stored as text. Compare double({amount}) with a number."
            elif None not in kinds and kinds[0] != kinds[1]:
                yield place, f"it compares {kinds[0]} with {kinds[1]}, which are never equal."

    def _kind(self, operand: str) -> str | None:
        """None if that is not known."""
        if operand in ('""', "true", "false"):
            return KINDS["string" if operand == '""' else "boolean"]
        if re.fullmatch(r"-?\d[\d.]*", operand):
            return KINDS["number"]
        with suppress(LookupError):
            schema = self._schema_at(references.path_of(operand))
            is_amount = operand.endswith(".amount") and schema.get("type") == "string"
            return "an amount" if is_amount else KINDS.get(schema.get("type"))
        return None

    def _of_path(self, path: Path) -> str | None:
        try:
            self._schema_at(path)
        except LookupError as error:
            return str(error)
        return None

    def _schema_at(self, path: Path) -> Json:
        name = path[0][:100]
        if name not in self.known:
            if any(step.id == name for step in self.plan.steps):
                raise LookupError(f"the step {name!r} has not run by then.")
            raise LookupError(f"there is no step {name!r}. {suggest(name, self.known)}")
        root = schema = self.known[name]
        for depth, key in enumerate(path[1:], 1):
            schema, owner = _resolved(schema, root), ".".join(path[:depth])
            fields = schema.get("properties")
            if fields is not None and key not in fields and not schema.get("additionalProperties"):
                raise LookupError(f"{owner} has no {key[:100]!r}. {suggest(key[:100], fields)}")
            if schema.get("type") in ("string", "integer", "number", "boolean", "null"):
                raise LookupError(f"{owner} is one value, so it has no {key[:100]!r}.")
            if schema.get("type") == "array" and not key.isdecimal():
                raise LookupError(f"{owner} is a list, so it has items such as {owner}[0].")
            schema = (fields or {}).get(key) or schema.get("items") or {}
        return _resolved(schema, root)


def result_schema(tool: Tool[..., Any]) -> Json:
    with suppress(PydanticUserError):
        return tool.signature.codecs["return"].adapter.json_schema(
            by_alias=False, mode="serialization"
        )
    return {}


def _resolved(schema: Json, root: Json) -> Json:
    """Follows a reference, and looks past `| None`."""
    if not isinstance(schema, dict):
        return {}
    if "$ref" in schema:
        return _resolved(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    choices = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
    return _resolved(choices[0], root) if len(choices) == 1 else schema


def _schema_of(value: Json) -> Json:
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {"properties": {str(key): _schema_of(item) for key, item in items}}
    return {"type": TYPES[type(value)]}
