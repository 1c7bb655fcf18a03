"""Translates a request's address and parameters into the conventions' attributes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import Any, Final

from ..core.internal import field

_REQUEST: Final = "gen_ai.request."
# Each provider's names for a parameter, with the attribute and its type.
_NUMBERS: Final[dict[str, tuple[str, type]]] = {
    name: (attribute, kind)
    for attribute, kind, names in (
        (
            f"{_REQUEST}max_tokens",
            int,
            "max_tokens max_completion_tokens max_output_tokens maxTokens maxOutputTokens",
        ),
        (f"{_REQUEST}temperature", float, "temperature"),
        (f"{_REQUEST}top_p", float, "top_p topP"),
        (f"{_REQUEST}top_k", int, "top_k topK"),
        (f"{_REQUEST}frequency_penalty", float, "frequency_penalty frequencyPenalty"),
        (f"{_REQUEST}presence_penalty", float, "presence_penalty presencePenalty"),
        (f"{_REQUEST}seed", int, "seed"),
        (f"{_REQUEST}choice.count", int, "n candidate_count candidateCount"),
        ("gen_ai.embeddings.dimension.count", int, "dimensions output_dimensionality"),
    )
    for name in names.split()
}
_STOPS: Final = ("stop", "stop_sequences", "stopSequences")
# Where each provider asks for these, as paths into its parameters.
_FORMATS: Final = (
    "response_format.type",
    "text.format.type",
    "output_config.format.type",
    "output_format.type",
    "outputConfig.textFormat.type",
    "response_mime_type",
    "responseMimeType",
)
_MODALITIES: Final = ("modalities", "response_modalities", "responseModalities")
_LEVELS: Final = (
    "reasoning_effort",
    "reasoning.effort",
    "output_config.effort",
    "thinking_config.thinking_level",
    "thinkingConfig.thinkingLevel",
)
_NAMES: Final = frozenset(
    path.partition(".")[0] for path in (*_NUMBERS, *_STOPS, *_FORMATS, *_MODALITIES, *_LEVELS)
)
_DEFAULT_PORTS: Final = {"http": 80, "https": 443}


def request_attributes(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """`parameters` are named as any provider names them. Others are left out."""
    attributes: dict[str, Any] = {}
    if _NAMES.isdisjoint(parameters):
        return attributes
    for name, value in parameters.items():
        if name in _NUMBERS and type(value) in (int, float) and abs(value) < 2**63:
            attribute, kind = _NUMBERS[name]
            attributes[attribute] = kind(value)
        elif name in _STOPS and isinstance(value, str | list | tuple) and value:
            stops = [value] if isinstance(value, str) else value
            attributes[f"{_REQUEST}stop_sequences"] = [s for s in stops if isinstance(s, str)]
    if attributes.get(f"{_REQUEST}choice.count") == 1:  # The conventions leave out the default.
        del attributes[f"{_REQUEST}choice.count"]
    if output_type := _output_type(parameters):
        attributes["gen_ai.output.type"] = output_type
    if (level := _first_word(parameters, _LEVELS)) and not level.endswith("unspecified"):
        attributes[f"{_REQUEST}reasoning.level"] = level
    return attributes


def _output_type(parameters: Mapping[str, Any]) -> str | None:
    asked = _first_word(parameters, _FORMATS)
    if "json" in asked or isinstance(parameters.get("response_format"), type):
        return "json"
    lists = (parameters.get(name) for name in _MODALITIES)
    modalities = [_word(each) for some in lists if isinstance(some, list | tuple) for each in some]
    if "audio" in modalities:
        return "speech"
    if "image" in modalities:
        return "image"
    return "text" if asked.startswith("text") or "text" in modalities else None


def _first_word(parameters: Mapping[str, Any], paths: tuple[str, ...]) -> str:
    for path in paths:
        first, *rest = path.split(".")
        if first in parameters and (found := _word(reduce(field, rest, parameters[first]))):
            return found
    return ""


def _word(value: object) -> str:
    """Gemini's enumerations are text too, in capitals."""
    return str.lower(value) if isinstance(value, str) else ""


def server_attributes(scheme: str, host: str | None, port: int | None) -> dict[str, Any]:
    port = port or _DEFAULT_PORTS.get(scheme)
    return {"server.address": host, "server.port": port} if host and port else {}
