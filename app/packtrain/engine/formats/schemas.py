"""What we need to know of a JSON schema, which may be malformed in any way."""

import copy
import json
import re
from collections.abc import Iterator
from typing import Any

# These let other parts of the schema add properties to an object, or ask for more than it names.
_WIDENING = {"anyOf", "oneOf", "$ref", "patternProperties", "minProperties"}
COMBINING = ("allOf", "anyOf", "oneOf")
_IN_FULL = "x-packtrain-in-full"
# The engine's parsers take these for any name, with JSON or a text as its value (chat/patches.py).
ANY_JSON, ANY_TEXT = "packtrain:any-json", "packtrain:any-text"
# The characters of such a name.
ANY_NAME = r'[^<>"=(),\r\n]'
_NOT_TEXT = ("object", "array", "number", "integer", "boolean", "null")
_INTO_DOCUMENT = re.compile(r'"\$ref": "#(?="|/(?!\$defs/|definitions/))')


def closed(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema without properties that it neither names nor allows. A model would invent no end of them."""
    result = copy.deepcopy(schema)
    # Those that `spelled_out` repeats would keep the branches open.
    if (combined := _combined_properties(result)) and result.get("properties") == combined:
        del result["properties"]
    parts = list(_parts(result))
    objects = [each for each in parts if _mapping(each.get("properties"))]
    if any("allOf" in each for each in parts) or any(_WIDENING & each.keys() for each in objects):
        return schema
    for each in objects:
        if all(str(name) in each["properties"] for name in _list(each.get("required"))):
            each.setdefault("additionalProperties", False)
    return result


def spelled_out(parameters: dict[str, Any]) -> dict[str, Any]:
    """A tool's schema, with what templates and parsers look for and a schema may leave unsaid.

    They know an argument only if it is among the `properties`, and gpt-oss's template fails on a
    list without `items`, a property that is `true`, and a null among strings.
    """
    if (target := _followed(parameters, parameters)) is not parameters:
        parameters = {key: each for key, each in (target | parameters).items() if key != "$ref"}
    result = copy.deepcopy(parameters)
    if combined := _combined_properties(result):
        own = _mapping(result.get("properties"))
        result["properties"] = own | {name: each for name, each in combined.items() if name not in own}
    for part in _parts(result):
        if part.get("type") == "array":
            part.setdefault("items", {})
        if part.get("type") == "string" and None in _list(part.get("enum")):
            part["enum"] = [each for each in part["enum"] if each is not None]
        properties = _mapping(part.get("properties"))
        properties |= {name: {} for name, each in properties.items() if each is True}
    return result


def properties_of(schema: dict[str, Any], document: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """An object's properties. A reference to one of the document's definitions is followed."""
    return {name: _followed(each, document) for name, each in _mapping(schema.get("properties")).items()}


def other_properties(schema: dict[str, Any], document: dict[str, Any]) -> dict[str, Any] | None:
    """The schema of the properties that an object does not name. None if it is not meant to have any."""
    names = _mapping(schema.get("properties"))
    is_open = "properties" not in schema or any(
        str(each) not in names for each in _list(schema.get("required"))
    )
    others = schema.get("additionalProperties", is_open)
    if schema.get("patternProperties"):
        return {}
    return None if others is False else _followed(others, document)


def with_stand_ins(parameters: dict[str, Any]) -> dict[str, Any]:
    """An open schema, with properties that stand for those that it does not name.

    A text in a tag has no quotes, so it is whatever is not JSON.
    """
    if (wanted := other_properties(parameters, parameters)) is None:
        return parameters
    kinds = types_of(wanted)
    is_untyped = None in kinds and not choices_of(wanted)
    # The engine looks for this title at the start.
    titled = {"title": ANY_JSON}
    stand_ins: dict[str, Any] = {ANY_JSON: titled | wanted | titled}
    if is_untyped or "string" in kinds:
        others = [titled | {"type": each} for each in _NOT_TEXT if is_untyped or each in kinds]
        untyped = {"x-packtrain-untyped": True} if is_untyped else {}
        stand_ins = {ANY_JSON: titled | untyped | {"anyOf": others}} if others else {}
        stand_ins[ANY_TEXT] = {"type": "string"}
    return parameters | {"properties": _mapping(parameters.get("properties")) | stand_ins}


def terse(parameters: dict[str, Any]) -> dict[str, Any]:
    """Only the names and types of a tool's arguments, which a template is sure to print."""
    properties: dict[str, Any] = {
        name: {
            "type": next((each for each in types_of(wanted) if each in _NOT_TEXT), "string"),
            "description": "",
            "items": {},
        }
        for name, wanted in properties_of(parameters, parameters).items()
        if parameters["properties"][name] is not False
    }
    required = [each for each in properties if each in _list(parameters.get("required"))]
    return {"type": "object", "properties": properties, "required": required}


def items_of(schema: dict[str, Any], document: dict[str, Any]) -> dict[str, Any]:
    return {} if "prefixItems" in schema else _followed(schema.get("items"), document)


def types_of(schema: dict[str, Any]) -> list[Any]:
    if isinstance(choices := schema.get("anyOf") or schema.get("oneOf"), list):
        return [kind for each in choices for kind in types_of(_mapping(each))]
    if values := choices_of(schema):
        return ["string" if isinstance(each, str) else None for each in values]
    kinds = schema.get("type")
    return kinds if isinstance(kinds, list) else [kinds]


def choices_of(schema: dict[str, Any]) -> list[Any]:
    return [schema["const"]] if "const" in schema else _list(schema.get("enum"))


def outline(schema: dict[str, Any]) -> dict[str, Any]:
    """As much of an object's schema as llama.cpp is sure to take. `in_full` gives the rest back."""
    properties = {
        name: {
            "type": "string" if "string" in types_of(wanted) else "object",
            _IN_FULL: in_full(wanted, schema),
        }
        for name, wanted in properties_of(schema, schema).items()
    }
    required = [each for each in _list(schema.get("required")) if isinstance(each, str)]
    return {"type": "object", "properties": properties, "required": required, _IN_FULL: schema}


def in_full(part: dict[str, Any], document: dict[str, Any]) -> dict[str, Any]:
    """A part of a schema or of its outline, with the definitions that it may refer to."""
    if _IN_FULL in part:
        return _mapping(part[_IN_FULL])
    alone = _definitions(document) | part
    if part == document or not _INTO_DOCUMENT.search(json.dumps(alone)):
        return alone
    # On its own, the part would take "#" for itself.
    whole = {key: each for key, each in document.items() if key not in _definitions(document)}
    alone["$defs"] = _mapping(alone.get("$defs")) | {_IN_FULL: whole}
    return _mapping(json.loads(_INTO_DOCUMENT.sub(rf"\g<0>/$defs/{_IN_FULL}", json.dumps(alone))))


def _combined_properties(schema: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Those of the schemas that it combines."""
    ways: dict[str, list[dict[str, Any]]] = {}
    for branch in (each for key in COMBINING for each in _list(schema.get(key))):
        for name, wanted in properties_of(_followed(branch, schema), schema).items():
            if wanted not in ways.setdefault(name, []):
                ways[name].append(wanted)
    return {name: {"anyOf": each} if each[1:] else each[0] for name, each in ways.items()}


def _followed(schema: object, document: dict[str, Any]) -> dict[str, Any]:
    group, _, key = str(_mapping(schema).get("$ref")).removeprefix("#/").partition("/")
    return _mapping(_mapping(document.get(group)).get(key, schema))


def _definitions(schema: dict[str, Any]) -> dict[str, Any]:
    return {key: schema[key] for key in ("$defs", "definitions") if key in schema}


def _parts(schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield schema
    for part in (
        *(
            each
            for key in ("properties", "$defs", "definitions")
            for each in _mapping(schema.get(key)).values()
        ),
        *(each for key in ("anyOf", "oneOf", "prefixItems") for each in _list(schema.get(key))),
        *(schema.get(key) for key in ("items", "additionalProperties")),
    ):
        if isinstance(part, dict):
            yield from _parts(part)


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
