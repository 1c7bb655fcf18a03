"""Separates the model's arguments from the state and runtime that LangGraph adds to a tool's."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from typing import Any, Final
from weakref import WeakKeyDictionary

from langchain_core.tools.base import get_all_basemodel_annotations

from ...kit import (
    peek,
)
from .run import contain

_injected_by_schema: Final[WeakKeyDictionary[type, set[str]]] = WeakKeyDictionary()


def models_own(tool: Any, given: dict[str, Any]) -> dict[str, Any]:
    in_signature = peek(tool, "_injected_args_keys", "an argument outside a tool's schema")
    if in_signature is None:
        in_signature = _outside_schema(tool, given)
    in_schema = _injected_fields(tool) or ()
    return {k: v for k, v in given.items() if k not in in_schema and k not in in_signature}


def function_of(tool: Any) -> Callable[..., Any] | None:
    return getattr(tool, "func", None) or getattr(tool, "coroutine", None)


@contain
def _injected_fields(tool: Any) -> Collection[str]:
    """Those of its schema that the model is not shown."""
    if not isinstance(schema := tool.args_schema, type):
        return ()
    if (fields := _injected_by_schema.get(schema)) is None:
        shown = get_all_basemodel_annotations(tool.tool_call_schema)
        fields = _injected_by_schema[schema] = get_all_basemodel_annotations(schema).keys() - shown
    return fields


def _outside_schema(tool: Any, given: dict[str, Any]) -> Collection[str]:
    """The parameters that the model is not told of. Any of them may be injected."""
    with contain:
        function = function_of(tool)
        named = given if function is None else inspect.signature(function).parameters
        return {name for name in named if name not in tool.args}
    return given
