"""Turns a provider's system instructions and tool definitions into the conventions' shapes."""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from agent_otel.telemetry.privacy import messages, sanitise
from agent_otel.telemetry.privacy.messages import Part, get, word
from agent_otel.telemetry.privacy.sanitise import Copier

# A tool's type, and the object that has its name, description and parameters.
_Tool = tuple[str, object]

_DECLARATIONS = ("function_declarations", "functionDeclarations")
_JSON_SCHEMAS = ("parameters_json_schema", "parametersJsonSchema", "input_schema", "inputSchema")
_JSON_TYPES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}


def instructions(value: object, copier: Copier) -> list[Part]:
    """From text, a list of blocks, or Gemini's contents."""
    blocks = [block for item in _listed(value) for block in _listed(get(item, "parts") or item)]
    return messages.convert_parts(blocks, copier)


def tool_definitions(value: object, copier: Copier) -> list[dict[str, Any]]:
    """Only four fields of a tool are read: a hosted tool's others may hold credentials."""
    tools = [tool for item in _listed(get(value, "tools") or value) for tool in _tools_in(item)]
    definitions: list[dict[str, Any]] = []
    for kind, tool in tools:
        if not copier.take_item():
            note = sanitise.cut_mark(len(tools) - len(definitions), "tools")
            definitions.append({"type": "function", "name": note})
            break
        definitions.append(_definition(kind, tool, copier))
    return definitions


def _listed(value: object) -> Sequence[object]:
    return value[: sanitise.MAX_ITEMS + 1] if isinstance(value, list | tuple) else [value]


def _tools_in(item: object) -> Iterator[_Tool]:
    if inspect.isroutine(item):  # Gemini's SDK takes plain functions.
        yield "function", _declaration(item)
    elif (kind := word(item, "type")) == "namespace":
        for tool in _listed(get(item, "tools") or ()):
            yield word(tool, "type") or "function", tool
    elif kind:
        is_function = kind == "custom" and get(item, "input_schema") is not None  # Anthropic
        yield "function" if is_function else kind, get(item, "function", "custom") or item
    elif (built_in := get(item, "systemTool")) is not None:
        yield word(built_in, "name"), built_in
    elif word(tool := get(item, "toolSpec") or item, "name"):
        yield "function", tool
    else:  # Gemini has a field for each kind of tool.
        for name, value in _set_fields(item).items():
            if name in _DECLARATIONS:
                yield from (("function", each) for each in _listed(value))
            elif name != "cachePoint":
                yield re.sub("(?=[A-Z])", "_", sanitise.name(name)).lower(), None


def _definition(kind: str, tool: object, copier: Copier) -> dict[str, Any]:
    name = word(tool, "name", "server_label") or kind
    definition = {"type": kind if kind == "function" else copier.text(kind)}
    definition["name"] = copier.text(name)
    if description := get(tool, "description"):
        definition["description"] = copier.text(description)
    if (schema := get(tool, *_JSON_SCHEMAS)) is not None:
        definition["parameters"] = copier.copy(get(schema, "json") or schema)
    elif (schema := get(tool, "parameters")) is not None:
        definition["parameters"] = copier.copy(_json_schema(schema))
    return definition


def _set_fields(value: object) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        value = {name: getattr(value, name) for name in getattr(type(value), "model_fields", ())}
    return {name: field for name, field in value.items() if field is not None}


def _json_schema(schema: Any) -> object:
    """Gemini's `Schema` object has a field for every keyword, and names types in capitals."""
    if hasattr(type(schema), "model_fields") and not isinstance(schema, type):
        dumped = schema.model_dump(mode="json", by_alias=True, exclude_none=True, warnings=False)
        return _with_lower_case_types(dumped)
    return _with_lower_case_types(schema) if word(schema, "type").isupper() else schema


def _with_lower_case_types(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(_with_lower_case_types, schema))
    if not isinstance(schema, Mapping):
        return schema
    lowered = {key: _with_lower_case_types(value) for key, value in schema.items()}
    return lowered | {"type": kind.lower()} if (kind := word(schema, "type")) else lowered


def _declaration(function: Any) -> dict[str, Any]:
    """Default values are left out, since they may be the app's secrets."""
    parameters = [
        each
        for each in inspect.signature(function).parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    schema = {
        "type": "object",
        "properties": {each.name: _type_of(each.annotation) for each in parameters},
        "required": [each.name for each in parameters if each.default is each.empty],
    }
    description = inspect.getdoc(function)
    return {"name": function.__name__, "description": description, "parameters": schema}


def _type_of(annotation: object) -> dict[str, str]:
    name = annotation if isinstance(annotation, str) else getattr(annotation, "__name__", "")
    kind = _JSON_TYPES.get(name.partition("[")[0].lower())
    return {"type": kind} if kind else {}
