"""Checks a whole plan against the tools and the input, before any of it runs.

For each step, in order, it checks:

1. The id is a name that a condition could use, and is not taken.
2. The tool exists, and takes these arguments. A value from an earlier step is checked when it runs.
3. Each reference names the input or an earlier step, and a field that its JSON schema has.
4. Each condition names only such things too, is true or false, and compares like with like.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import StrEnum
from typing import Any

from django.utils.translation import gettext, pgettext_lazy
from pydantic import PydanticUserError

from agentops.agents.plans import references
from agentops.agents.plans.references import PATH, Path
from agentops.agents.plans.schema import INPUT, ITEM, BatchOptions, Plan, PlanStep
from agentops.guards.policy.conditions import Condition
from agentops.sdk.errors import why_invalid
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json
from agentops.sdk.yaml_reader import Place
from audit import phrases
from audit.messages import translated

# CEL could not name a step that had one of these as its id.
RESERVED_IDS = {INPUT, "true", "false", "null", "in", "as", "if", "else", "for", "while", "return"}
RESERVED_IDS |= {"break", "const", "continue", "function", "import", "let", "loop", "package"}
RESERVED_IDS |= {"var", "namespace", "void"}
# Parts of a CEL condition. Its string literals are emptied before OPERAND and COMPARISON are used.
STRING_LITERAL = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
METHOD_NAME = r"\.\w+\s*(?=\()"
OPERAND = rf'(?<![\w.])(?:""|-?\d[\d.]*|{PATH})'
COMPARISON = rf"(?=({OPERAND})\s*(?:[=!<>]=|[<>])\s*({OPERAND})(?![\w.(\[]))"
JSON_SCHEMA_TYPES = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
}


class Kind(StrEnum):
    """What one side of a comparison is."""

    TEXT = "text"
    NUMBER = "number"
    BOOLEAN = "boolean"
    AMOUNT = "amount"


KIND_NAMES = {
    Kind.TEXT: pgettext_lazy("one side of a comparison", "text"),
    Kind.NUMBER: pgettext_lazy("one side of a comparison", "a number"),
    Kind.BOOLEAN: pgettext_lazy("one side of a comparison", "true or false"),
}
KIND_BY_SCHEMA_TYPE = {
    "string": Kind.TEXT,
    "integer": Kind.NUMBER,
    "number": Kind.NUMBER,
    "boolean": Kind.BOOLEAN,
}

# Where in the plan it is, and what is wrong there.
Mistake = tuple[Place, str]


class PlanValidator:
    """Finds the mistakes in one plan."""

    def __init__(self, plan: Plan, tools: Mapping[str, Tool[..., Any]], input: Json) -> None:
        self.plan = plan
        self.tools = tools
        self.input = input
        # The JSON schema of the input, and of the result of each step that is checked so far.
        self.schemas: dict[str, Json] = {INPUT: _schema_of_value(input)}

    def mistakes(self) -> Iterator[Mistake]:
        """Yield every mistake, in the order of the plan."""
        for number, step in enumerate(self.plan.steps):
            for place, message in self._check_step(step):
                yield ("steps", number, *place), message
        yield from self._check_references(self.plan.result, ("result",))

    def _check_step(self, step: PlanStep) -> Iterator[Mistake]:
        if step.id in RESERVED_IDS or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", step.id):
            mistake = gettext("{id!r} cannot be an id. Give it one like first_payment.")
            yield ("id",), mistake.format(id=step.id)
        elif step.id in self.schemas:
            yield ("id",), gettext("the id {id!r} is taken.").format(id=step.id)
        if (tool := self.tools.get(step.tool)) is None:
            name = step.tool[:100]
            mistake = gettext("there is no tool {name!r}. {hint}")
            yield ("tool",), mistake.format(name=name, hint=_hint(name, self.tools))
        else:
            yield from self._check_arguments(step, tool)
        if step.batch:
            yield from self._check_batch(step, step.batch)
        else:
            yield from self._check_references(step.args, ("args",))
        yield from self._check_references(step.because, ("because",))
        if step.when:
            yield from self._check_condition(step.when, ("when",))
        result = result_schema(tool) if tool else {}
        self.schemas.setdefault(step.id, _schema_of_lines(result) if step.batch else result)
        # Unlike `when`, `until` may read the step's own result.
        if step.repeat:
            yield from self._check_condition(step.repeat.until, ("repeat", "until"))

    def _check_batch(self, step: PlanStep, batch: BatchOptions) -> Iterator[Mistake]:
        if step.repeat:
            yield ("repeat",), gettext("a step cannot have both batch and repeat.")
        if any(each.id == ITEM for each in self.plan.steps):
            mistake = gettext("in a plan with a batch, no step can have the id {id!r}.")
            yield ("batch",), mistake.format(id=ITEM)
            return
        yield from self._check_references(batch.over, ("batch", "over"))
        yield from self._check_references(batch.title, ("batch", "title"))
        self.schemas[ITEM] = {}
        if path := references.whole_path(batch.over):
            with suppress(LookupError):
                schema = self._schema_at(path)
                if schema.get("type") not in (None, "array"):
                    mistake = gettext("{path} is not a list.")
                    yield ("batch", "over"), mistake.format(path=".".join(path))
                definitions = {"$defs": self.schemas[path[0]].get("$defs", {})}
                self.schemas[ITEM] = (schema.get("items") or {}) | definitions
        elif not isinstance(batch.over, list):
            yield (
                ("batch", "over"),
                gettext("give a list, or a reference to one such as $invoices."),
            )
        yield from self._check_references(step.args, ("args",))
        yield from self._check_references(batch.evidence, ("batch", "evidence"))
        del self.schemas[ITEM]

    def _check_arguments(self, step: PlanStep, tool: Tool[..., Any]) -> Iterator[Mistake]:
        signature = tool.signature
        for name, value in step.args.items():
            if not signature.takes(name):
                hint = _hint(name[:100], signature.parameters)
                mistake = gettext("{tool} has no argument {name!r}. {hint}")
                yield ("args", name), mistake.format(tool=tool.name, name=name[:100], hint=hint)
                continue
            try:
                # What comes from an earlier step can be checked only once that has run.
                with suppress(references.Missing):
                    filled = references.fill_in(value, {INPUT: self.input})
                    signature.validate({name: references.coerce_money(tool, name, filled)})
            except Exception as error:  # The app's own validators may raise anything.
                yield ("args", name), why_invalid(error)
        # A misspelt argument would otherwise be reported twice, as unknown and as missing.
        if all(signature.takes(name) for name in step.args):
            for name in signature.required:
                if name not in step.args:
                    mistake = gettext("{tool} needs the argument {name!r}.")
                    yield ("args",), mistake.format(tool=tool.name, name=name)

    def _check_references(self, value: Json, place: Place) -> Iterator[Mistake]:
        for where, path in references.find_all(value, place):
            if message := self._problem_with_path(path):
                if path[0] not in self.schemas:
                    message = phrases.sentences(message, gettext("Write $$ for a dollar sign."))
                yield where, message

    def _check_condition(self, source: str, place: Place) -> Iterator[Mistake]:
        # Without its strings and method names, every dotted name that is left is a path.
        code = re.sub(METHOD_NAME, " ", re.sub(STRING_LITERAL, '""', source))
        paths = [references.parse_path(text) for text in re.findall(rf"(?<![\w.]){PATH}", code)]
        if "has(" in code:
            # Such a condition may well name a field that is not there.
            paths = [path[:1] for path in paths]
        variables = Condition(source).names
        for path in dict.fromkeys(paths):
            if path[0] in variables and (message := self._problem_with_path(path)):
                yield place, message
        if self._kind_of(code.strip()) not in (None, Kind.BOOLEAN):
            mistake = gettext("{condition} is neither true nor false. Compare it with something.")
            yield place, mistake.format(condition=source[:100])
        for left, right in re.findall(COMPARISON, code):
            if message := self._problem_with_comparison(left, right):
                yield place, message

    def _problem_with_comparison(self, left: str, right: str) -> str | None:
        # CEL would say that "90" is not 90, and that it is more than "100".
        left_kind, right_kind = self._kind_of(left), self._kind_of(right)
        if Kind.AMOUNT in (left_kind, right_kind):
            amount = left if left_kind == Kind.AMOUNT else right
            mistake = gettext("{amount} is stored as text. Compare double({amount}) with a number.")
            return mistake.format(amount=amount)
        if left_kind and right_kind and left_kind != right_kind:
            mistake = gettext("it compares {left} with {right}, which are never equal.")
            return mistake.format(left=KIND_NAMES[left_kind], right=KIND_NAMES[right_kind])
        return None

    def _kind_of(self, operand: str) -> Kind | None:
        """Return the kind of a literal or a path, or None if it is not known."""
        if operand == '""':
            return Kind.TEXT
        if operand in ("true", "false"):
            return Kind.BOOLEAN
        if re.fullmatch(r"-?\d[\d.]*", operand):
            return Kind.NUMBER
        try:
            schema = self._schema_at(references.parse_path(operand))
        except LookupError:
            return None
        if operand.endswith(".amount") and schema.get("type") == "string":
            return Kind.AMOUNT
        return KIND_BY_SCHEMA_TYPE.get(schema.get("type"))

    def _problem_with_path(self, path: Path) -> str | None:
        try:
            self._schema_at(path)
        except LookupError as error:
            return str(error)
        return None

    def _schema_at(self, path: Path) -> Json:
        """Return the JSON schema of what the path names. Raises LookupError with the reason."""
        name = path[0][:100]
        if name not in self.schemas:
            if any(step.id == name for step in self.plan.steps):
                mistake = gettext("the step {name!r} has not run by then.")
                raise LookupError(mistake.format(name=name))
            mistake = gettext("there is no step {name!r}. {hint}")
            raise LookupError(mistake.format(name=name, hint=_hint(name, self.schemas)))
        root = schema = self.schemas[name]
        for depth, key in enumerate(path[1:], 1):
            schema, owner = _resolve_schema(schema, root), ".".join(path[:depth])
            fields = schema.get("properties")
            if fields is not None and key not in fields and not schema.get("additionalProperties"):
                hint = _hint(key[:100], fields)
                if owner == INPUT and not fields:
                    hint = gettext("The plan was given no input.")
                mistake = gettext("{owner} has no {key!r}. {hint}")
                raise LookupError(mistake.format(owner=owner, key=key[:100], hint=hint))
            if schema.get("type") in ("string", "integer", "number", "boolean", "null"):
                mistake = gettext("{owner} is one value, so it has no {key!r}.")
                raise LookupError(mistake.format(owner=owner, key=key[:100]))
            if schema.get("type") == "array" and not key.isdecimal():
                mistake = gettext("{owner} is a list, so it has items such as {owner}[0].")
                raise LookupError(mistake.format(owner=owner))
            schema = (fields or {}).get(key) or schema.get("items") or {}
        return _resolve_schema(schema, root)


def _hint(name: str, known: Iterable[str]) -> str:
    return translated(phrases.suggestion(name, known))


def result_schema(tool: Tool[..., Any]) -> Json:
    """Return the JSON schema of the tool's result, or an empty one if it cannot have one."""
    with suppress(PydanticUserError):
        return tool.signature.codecs["return"].adapter.json_schema(
            by_alias=False, mode="serialization"
        )
    return {}


def _schema_of_lines(result: Json) -> Json:
    """Return the JSON schema of a batch's result, given that of its tool's."""
    fields = {"status": {"type": "string"}, "result": result, "error": {}}
    return {"type": "array", "items": {"properties": fields}, "$defs": result.get("$defs", {})}


def _resolve_schema(schema: Json, root: Json) -> Json:
    """Return the schema that a `$ref` points to, and that of X for `X | None`."""
    if not isinstance(schema, dict):
        return {}
    if "$ref" in schema:
        return _resolve_schema(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    choices = [choice for choice in schema.get("anyOf", ()) if choice != {"type": "null"}]
    return _resolve_schema(choices[0], root) if len(choices) == 1 else schema


def _schema_of_value(value: Json) -> Json:
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {"properties": {str(key): _schema_of_value(item) for key, item in items}}
    return {"type": JSON_SCHEMA_TYPES[type(value)]}
