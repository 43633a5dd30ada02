"""What we need to know of a JSON schema, which may be malformed in any way."""

import copy
from collections.abc import Iterator
from typing import Any

# These let other parts of the schema add properties to an object, or ask for more than it names.
_WIDENING = {"anyOf", "oneOf", "$ref", "patternProperties", "minProperties"}


def closed(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema without properties that it neither names nor allows. A model would invent no end of them."""
    parts = list(_parts(result := copy.deepcopy(schema)))
    objects = [each for each in parts if _mapping(each.get("properties"))]
    if any("allOf" in each for each in parts) or any(_WIDENING & each.keys() for each in objects):
        return schema
    for each in objects:
        if all(str(name) in each["properties"] for name in _list(each.get("required"))):
            each.setdefault("additionalProperties", False)
    return result


def properties_of(schema: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """An object's properties. A reference to one of the schema's own definitions is followed."""
    found = {}
    for name, wanted in _mapping(schema.get("properties")).items():
        group, _, key = str(_mapping(wanted).get("$ref")).removeprefix("#/").partition("/")
        found[name] = _mapping(_mapping(schema.get(group)).get(key, wanted))
    return found


def types_of(schema: dict[str, Any]) -> list[Any]:
    if isinstance(choices := schema.get("anyOf") or schema.get("oneOf"), list):
        return [kind for each in choices for kind in types_of(_mapping(each))]
    if values := choices_of(schema):
        return ["string" if isinstance(each, str) else None for each in values]
    kinds = schema.get("type")
    return kinds if isinstance(kinds, list) else [kinds]


def choices_of(schema: dict[str, Any]) -> list[Any]:
    return [schema["const"]] if "const" in schema else _list(schema.get("enum"))


def is_text(schema: dict[str, Any]) -> bool:
    return "string" in types_of(schema)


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
