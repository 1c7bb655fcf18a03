"""Reads and removes the token counts that other libraries put on their spans."""

from collections.abc import Mapping
from typing import Any, Final

from agent_otel.core.internal import token_count

_OURS: Final = "gen_ai.usage."
_PREFIXES: Final = (_OURS, "llm.token_count.", "llm.usage.")
INPUT: Final = "gen_ai.usage.input_tokens"
OUTPUT: Final = "gen_ai.usage.output_tokens"
READ: Final = "gen_ai.usage.cache_read.input_tokens"
WRITTEN: Final = "gen_ai.usage.cache_write.input_tokens"
REASONING: Final = "gen_ai.usage.reasoning.output_tokens"
_OTHER_NAMES: Final = {
    "gen_ai.usage.prompt_tokens": INPUT,
    "gen_ai.usage.completion_tokens": OUTPUT,
    "gen_ai.usage.cache_read_input_tokens": READ,
    "gen_ai.usage.cache_creation_input_tokens": WRITTEN,
    "gen_ai.usage.cache_creation.input_tokens": WRITTEN,
    "gen_ai.usage.reasoning_tokens": REASONING,
    "llm.usage.reasoning_tokens": REASONING,
    "llm.token_count.prompt": INPUT,
    "llm.token_count.completion": OUTPUT,
    "llm.token_count.prompt_details.cache_read": READ,
    "llm.token_count.prompt_details.cache_write": WRITTEN,
    "llm.token_count.completion_details.reasoning": REASONING,
}


def is_in(attributes: Mapping[str, Any]) -> bool:
    return any(map(_is_count, attributes))


def is_of_embeddings(attributes: Mapping[str, Any]) -> bool:
    """An embeddings request is never part of a model call, so its span keeps its tokens."""
    kind = attributes.get("gen_ai.operation.name") or attributes.get("openinference.span.kind")
    return kind in ("embeddings", "EMBEDDING")


def left_out(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in attributes.items() if not _is_count(key)}


def counts(attributes: Mapping[str, Any]) -> dict[str, int]:
    """A span's valid counts, under the conventions' names."""
    found = {}
    for key in filter(_is_count, attributes):
        name, count = _OTHER_NAMES.get(key, key), token_count(attributes[key])
        if name.startswith(_OURS) and count is not None:
            found[name] = count
    return found


def added(totals: Mapping[str, int] | None, attributes: Mapping[str, Any]) -> dict[str, int]:
    summed = dict(totals or {})
    for key, count in counts(attributes).items():
        summed[key] = summed.get(key, 0) + count
    return summed


def _is_count(key: str) -> bool:
    return key.startswith(_PREFIXES) and "token" in key
