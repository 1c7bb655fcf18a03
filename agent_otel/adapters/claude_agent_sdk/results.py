"""Checks rewritten tool results, because Claude Code silently ignores an invalid rewrite."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, Final

from ...kit import (
    field,
)

# Claude Code allows only certain words under these keys.
_TAGS: Final = ("type", "status", "mode", "media_type")
# A shorter line may match Claude Code's own wording by chance.
_MIN_LINE_LENGTH: Final = 8


def as_mcp_result(output: Any) -> Any:
    """Content blocks, or else text: Claude Code passes any list to the model as it is."""
    if isinstance(output, str):
        return output
    text = json.dumps(output, default=str)
    is_blocks = isinstance(output, list) and all(field(block, "type") for block in output)
    return json.loads(text) if is_blocks else text


def fits(output: Any, original: Any) -> bool:
    """Whether `output` has the keys and types of a built-in tool's `original` result."""
    if original is None:
        return True
    if isinstance(original, dict):
        has_keys = isinstance(output, dict) and output.keys() == original.keys()
        return has_keys and all(fits(output[key], original[key]) for key in original)
    if isinstance(original, list):
        return isinstance(output, list) and (
            not original or all(any(fits(new, old) for old in original) for new in output)
        )
    return type(output) is type(original)


def blanked(original: Any) -> Any:
    """A built-in tool's result without its text, to replace a rejected result in the session."""
    if isinstance(original, dict):
        return {key: item if key in _TAGS else blanked(item) for key, item in original.items()}
    if isinstance(original, list):
        return []
    return "" if isinstance(original, str) else original


def shows_what_was_removed(shown: Any, original: Any, rewritten: Any) -> bool:
    """Whether what the model is about to read has a line that only the original had."""
    kept, text = "\n".join(_strings(rewritten)), "\n".join(_strings(shown))
    lines = {line.strip() for string in _strings(original) for line in string.splitlines()}
    lines -= {line.strip() for line in kept.splitlines()}
    return any(
        len(line) >= _MIN_LINE_LENGTH and line in text and line not in kept for line in lines
    )


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
