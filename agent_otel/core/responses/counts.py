"""Each provider's usage object, as counts under one set of names."""

from __future__ import annotations

from typing import Any, Final, TypeAlias

from ..usage import Usage, add_known, token_count
from .fields import Fields, fields, first, listed, string

Counts: TypeAlias = dict[str, int]

# Names that end in "_apart" are not in the provider's own count of the input or the output.
_TOP: Final = {
    # OpenAI's chat format, and what DeepSeek, Mistral, xAI and others add to it.
    "prompt_tokens": "prompt",
    "completion_tokens": "output",
    "total_tokens": "total",
    "cached_tokens": "cache_read",
    "cached_prompt_text_tokens": "cache_read",
    "num_cached_tokens": "cache_read",
    "prompt_cache_hit_tokens": "cache_read",
    "reasoning_tokens": "reasoning",
    "prompt_audio_seconds": "audio_seconds",
    "num_sources_used": "other_tool",
    "num_server_side_tools_used": "other_tool",
    # OpenAI's Responses, and Anthropic.
    "input_tokens": "input",
    "output_tokens": "output",
    "cache_read_input_tokens": "cache_read_apart",
    "cache_creation_input_tokens": "cache_write_apart",
    # Bedrock's Converse.
    "inputTokens": "input",
    "outputTokens": "output",
    "cacheReadInputTokens": "cache_read_apart",
    "cacheWriteInputTokens": "cache_write_apart",
    # Gemini, on the wire and in its SDK.
    "promptTokenCount": "input",
    "prompt_token_count": "input",
    "candidatesTokenCount": "output",
    "candidates_token_count": "output",
    "cachedContentTokenCount": "cache_read",
    "cached_content_token_count": "cache_read",
    "thoughtsTokenCount": "reasoning_apart",
    "thoughts_token_count": "reasoning_apart",
    "toolUsePromptTokenCount": "input_apart",
    "tool_use_prompt_token_count": "input_apart",
}
_LIFETIMES: Final = {
    "ephemeral_1h_input_tokens": "cache_write_1h",
    "ttl_12h_tokens": "cache_write_12h",
}
_SENT: Final = {
    "cached_tokens": "cache_read",
    "cache_read": "cache_read",
    "cache_write_tokens": "cache_write",
    "cache_creation": "cache_write",
    "audio_tokens": "input_audio",
    "image_tokens": "input_image",
    "video_tokens": "input_video",
}
_CACHED: Final = {"audio_tokens": "cache_read_audio", "image_tokens": "cache_read_image"}
_RECEIVED: Final = {
    "reasoning_tokens": "reasoning",
    "thinking_tokens": "reasoning",
    "reasoning": "reasoning",
    "audio_tokens": "output_audio",
    "image_tokens": "output_image",
}
_TOOLS: Final = {"web_search_requests": "web_search", "code_execution_requests": "code_execution"}
_NESTED: Final = {
    "prompt_tokens_details": _SENT,
    "input_tokens_details": _SENT,
    "input_token_details": _SENT,
    "completion_tokens_details": _RECEIVED,
    "output_tokens_details": _RECEIVED,
    "output_token_details": _RECEIVED,
    "cache_creation": _LIFETIMES,
    "server_tool_use": _TOOLS,
    "server_tool_use_details": _TOOLS,
}
# Gemini's lists of counts by modality. The SDK spells them as OpenAI does its objects.
_BY_MODALITY: Final = {
    "promptTokensDetails": "input",
    "prompt_tokens_details": "input",
    "cacheTokensDetails": "cache_read",
    "cache_tokens_details": "cache_read",
    "candidatesTokensDetails": "output",
    "candidates_tokens_details": "output",
}
_MODALITIES: Final = {"AUDIO": "audio", "IMAGE": "image", "DOCUMENT": "image", "VIDEO": "video"}

# The counts that `Usage` has room for. Any other may have a price of its own.
_IN_USAGE: Final = frozenset(
    {"prompt", "total", "output"}
    | {
        name + apart
        for name in ("input", "cache_read", "cache_write", "reasoning")
        for apart in ("", "_apart")
    }
)


def note(counts: Counts, name: str, value: Any) -> None:
    """Chunks carry running totals, and some carry zeros before or after the real ones."""
    if (count := token_count(value)) is not None and count >= counts.get(name, 0):
        counts[name] = count


def read(get: Fields, counts: Counts) -> None:
    """Add what a usage object says to `counts`."""
    _read_names(get, _TOP, counts)
    for key, names in _NESTED.items():
        if (nested := get(key)) is not None:
            details = fields(nested)
            _read_names(details, names, counts)
            if names is _SENT:  # The second name is LiteLLM's.
                more = first(details, "cache_write_tokens_details", "cache_creation_token_details")
                if more is not None:
                    _read_names(fields(more), _LIFETIMES, counts)
                if (cached := details("cached_tokens_details")) is not None:
                    _read_names(fields(cached), _CACHED, counts)
    for key, whole in _BY_MODALITY.items():
        if type(entries := get(key)) is list:
            _read_modalities(entries, whole, counts)
    for entry in map(fields, listed(get("cacheDetails"))):
        if (lifetime := string(entry("ttl"))) not in (None, "5m"):
            note(counts, f"cache_write_{lifetime}", entry("inputTokens"))


def _read_names(get: Fields, names: dict[str, str], counts: Counts) -> None:
    for key in names:
        if (value := get(key)) is not None:
            note(counts, names[key], value)


def _read_modalities(entries: list[Any], whole: str, counts: Counts) -> None:
    sums: Counts = {}
    for entry in map(fields, entries):
        if modality := _MODALITIES.get(string(entry("modality")) or ""):
            count = token_count(first(entry, "tokenCount", "token_count")) or 0
            sums[modality] = sums.get(modality, 0) + count
    for modality, count in sums.items():
        note(counts, f"{whole}_{modality}", count)


def as_usage(counts: Counts, model: str | None) -> Usage:
    get = counts.get
    read, written = get("cache_read_apart"), get("cache_write_apart")
    sent = get("prompt")
    # Gateways that copy Anthropic's cache fields into OpenAI's format have added them in.
    if sent is None:
        sent = add_known(add_known(get("input"), get("input_apart")), add_known(read, written))
    received, reasoning = get("output"), get("reasoning")
    beyond = get("total", 0) - (sent or 0) - (received or 0)
    if (apart := get("reasoning_apart")) is None:
        # xAI leaves reasoning out of the completion, as does Gemini in OpenAI's format.
        if reasoning and (beyond >= reasoning if get("total") else reasoning > (received or 0)):
            apart = reasoning
        elif beyond > 0 and model is not None and "gemini" in model:
            apart = beyond
        elif reasoning and received is not None:
            reasoning = min(reasoning, received)
    return Usage(
        sent,
        add_known(received, apart),
        read or get("cache_read", read),
        written or get("cache_write", written),
        reasoning if apart is None else apart,
    )


def as_parts(counts: Counts) -> Counts:
    return {name: count for name, count in counts.items() if count and name not in _IN_USAGE}
