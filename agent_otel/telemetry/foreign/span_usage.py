"""Reads and removes the token counts that other libraries put on their spans."""

from collections.abc import Mapping
from typing import Any, Final

_OURS: Final = "gen_ai.usage."
_PREFIXES: Final = (_OURS, "llm.token_count.", "llm.usage.")
_OTHER_NAMES: Final = {
    "gen_ai.usage.prompt_tokens": "gen_ai.usage.input_tokens",
    "gen_ai.usage.completion_tokens": "gen_ai.usage.output_tokens",
    "llm.token_count.prompt": "gen_ai.usage.input_tokens",
    "llm.token_count.completion": "gen_ai.usage.output_tokens",
}


def is_in(attributes: Mapping[str, Any]) -> bool:
    return any(map(_is_count, attributes))


def is_of_embeddings(attributes: Mapping[str, Any]) -> bool:
    """An embeddings request is never part of a model call, so its span keeps its tokens."""
    kind = attributes.get("gen_ai.operation.name") or attributes.get("openinference.span.kind")
    return kind in ("embeddings", "EMBEDDING")


def left_out(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in attributes.items() if not _is_count(key)}


def added(totals: Mapping[str, int] | None, attributes: Mapping[str, Any]) -> dict[str, int]:
    """The totals plus a span's counts, under the conventions' names."""
    counts = {_OTHER_NAMES.get(key, key): value for key, value in attributes.items()}
    summed = dict(totals or {})
    for key, value in counts.items():
        if key.startswith(_OURS) and _is_count(key) and type(value) is int:
            summed[key] = summed.get(key, 0) + value
    return summed


def _is_count(key: str) -> bool:
    return key.startswith(_PREFIXES) and "token" in key
