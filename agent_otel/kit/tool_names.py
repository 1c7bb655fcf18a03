"""Knows an MCP server's tool under the name that a framework has given it."""

from __future__ import annotations

import re
from typing import Final

# A key in a call's state: the server's name for its tool, from an adapter that knows it.
ORIGINAL: Final = "agent_otel.original_tool_name"

_BETWEEN_WORDS: Final = re.compile(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def stands_for(given: str, original: str) -> bool:
    """Frameworks add a prefix, replace punctuation, and turn camel case into snake case."""
    return _spelt(given).endswith(_spelt(original))


def _spelt(name: str) -> str:
    return "_" + _BETWEEN_WORDS.sub("_", name).strip("_").lower()
