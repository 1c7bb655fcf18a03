"""Offers Python functions to a model, and checks what it asks of them."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

_JSON_TYPES = {str: "string", bool: "boolean"}


class UnknownTool(LookupError):
    """An exception's class is the `error.type` that metrics and alerts show."""


class Toolbox:
    """A function's name, docstring and signature are all that the model is told about it."""

    def __init__(self, *functions: Callable[..., str]) -> None:
        self._functions = {fn.__name__.lstrip("_"): fn for fn in functions}
        self._signatures = {
            name: inspect.signature(fn, eval_str=True) for name, fn in self._functions.items()
        }
        self.names = list(self._functions)
        self.schemas = [self._schema(name) for name in self.names]
        self.summary = "\n".join(f"{name}: {fn.__doc__}" for name, fn in self._functions.items())

    def use(self, name: str, args: dict[str, Any]) -> str:
        if name not in self._functions:
            raise UnknownTool(f"there is no such tool; use {', '.join(self.names)}")
        parameters = self._signatures[name].parameters
        for key, value in args.items():
            if key not in parameters:
                raise TypeError(f"{name} takes a JSON object with {', '.join(parameters)}")
            if not isinstance(value, kind := parameters[key].annotation):
                raise TypeError(f"{key} must be a {_JSON_TYPES[kind]}")
        return self._functions[name](**args)

    def _schema(self, name: str) -> dict[str, Any]:
        parameters = self._signatures[name].parameters.values()
        shape = {
            "type": "object",
            "properties": {p.name: {"type": _JSON_TYPES[p.annotation]} for p in parameters},
            "required": [p.name for p in parameters if p.default is p.empty],
        }
        description = self._functions[name].__doc__
        return {
            "type": "function",
            "function": {"name": name, "description": description, "parameters": shape},
        }
