import pytest

from agentops.agents.mcp_gateway import schemas

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
LETTERS = {"pattern": r"^\p{L}+$"}
BY_LETTERS = {"patternProperties": {r"^\p{Lu}": {"type": "integer"}}}
# A schema, a value that fits it, and one that does not.
CASES = [
    (LETTERS, "Zoë", "Zoë1"),
    ({"pattern": r"^\d+$"}, "3", "٣"),
    ({"pattern": "^a$"}, "a", "a\n"),
    ({"pattern": r"^(?<year>\d{4})-\k<year>$"}, "2020-2020", "2020-2021"),
    ({"pattern": r"^[\w-.]+\@$"}, "a-b.c@", "a b@"),
    ({"pattern": r"(?i)^(?P<code>[a-z]+)\Z"}, "ABC", "AB1"),
    ({"multipleOf": 0.01}, 19.99, 19.991),
    ({"multipleOf": 1e-08}, 1e300, 1e-09),
    ({"multipleOf": 0.1}, 10**400, 0.35),
    ({"minimum": 0, "exclusiveMinimum": True}, 0.5, 0),
    ({"items": [{"type": "string"}, {"type": "integer"}]}, ["a", 1], ["a", "b"]),
    ({"type": "object", "required": True, "description": None}, {}, 1),
    ({"propertyNames": LETTERS}, {"é": 1}, {"1": 1}),
    (BY_LETTERS, {"É": 1, "é": "a"}, {"É": "a"}),
    (BY_LETTERS | {"additionalProperties": False}, {"É": 1}, {"é": 1}),
    ({"allOf": [BY_LETTERS], "unevaluatedProperties": False}, {"É": 1}, {"É": "a"}),
    ({"properties": {"a": {}}, "unevaluatedProperties": False}, {"a": 1}, {"b": 1}),
    ({"additionalProperties": LETTERS}, {"a": "é"}, {"a": "1"}),
    ({"patternProperties": {"^a": {"minimum": 1}, "b$": {"maximum": 2}}}, {"ab": 2}, {"ab": 0}),
    ({"$ref": "#/components/name"}, "Zoë", "1"),
    ({"$ref": DRAFT_7}, {"type": "string"}, {"type": 5}),
]


def holding(schema):
    return {"type": "object", "properties": {"value": schema}, "components": {"name": LETTERS}}


@pytest.mark.parametrize(("schema", "valid", "invalid"), CASES, ids=range(len(CASES)))
def test_valid_arguments_pass_and_invalid_ones_do_not(schema, valid, invalid):
    assert schemas.mistake_in({"value": valid}, holding(schema)) is None
    assert schemas.mistake_in({"value": invalid}, holding(schema)).startswith("$.value")


def test_a_schema_that_refers_to_its_root_keeps_the_standards_keywords():
    schema = {"$schema": DRAFT_7, "properties": {"name": LETTERS, "child": {"$ref": "#"}}}
    assert schemas.mistake_in({"child": {"name": "Zoë"}}, schema) is None


def test_the_named_draft_decides_what_a_keyword_means():
    schema = {"$schema": DRAFT_7, "dependencies": {"card": ["expiry"]}}
    assert "'expiry' is a dependency" in schemas.mistake_in({"card": "1"}, schema)


@pytest.mark.parametrize("pattern", [r"\A\p{L}+\z", "^[[:alpha:]]+$"])
def test_a_pattern_of_another_language_is_left_to_the_server(pattern):
    assert schemas.mistake_in({"value": "abc"}, holding({"pattern": pattern})) is None


@pytest.mark.parametrize("value", [float("nan"), "\ud800"], ids=["NaN", "surrogate"])
def test_a_value_that_would_change_on_the_wire_is_refused(value):
    assert "cannot carry" in schemas.mistake_in({"value": value}, holding({}))


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "int"}, "'int' is not valid"),
        ({"multipleOf": 0}, "multipleOf"),
        ({"$ref": "#/$defs/missing"}, "is not in the schema"),
        ({"anyOf": 5}, "form of a JSON Schema"),
        ({"patternProperties": {"(": {}}}, "cannot be read"),
    ],
)
def test_an_unusable_schema_says_why(schema, cause):
    with pytest.raises(schemas.UnusableSchema, match=cause):
        schemas.require_usable(holding(schema))


def test_a_remote_ref_is_refused(http):
    with pytest.raises(schemas.UnusableSchema, match="nothing is fetched"):
        schemas.require_usable(holding({"$ref": f"http://{http.address}"}))


def test_a_ref_without_end_is_no_crash():
    with pytest.raises(schemas.UnusableSchema, match="without end"):
        schemas.mistake_in({}, {"$ref": "#"})


def test_a_pattern_that_would_take_for_ever_is_stopped():
    schema = holding({"pattern": "^(a+)+$"})
    assert "in time" in schemas.mistake_in({"value": "a" * 60 + "!"}, schema)
    assert schemas.mistake_in({"value": "a" * 60}, schema) is None
