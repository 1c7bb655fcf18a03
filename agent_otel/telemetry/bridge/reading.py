"""Reads what a foreign span stands for. Any attribute may be missing, or of any type."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Final, NamedTuple

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import StatusCode

from agent_otel.core.internal import (
    EmbeddingCall,
    ModelCall,
    Operation,
    Retrieval,
    Run,
    ToolCall,
    Usage,
    outcomes,
)
from agent_otel.kit.providers import provider_name
from agent_otel.telemetry import catalog
from agent_otel.telemetry.foreign import span_usage
from agent_otel.telemetry.privacy import sanitise

Attributes = Mapping[str, Any]

_OPENINFERENCE: Final = "openinference.span.kind"
_OPERATIONS: Final[dict[str, type[Operation]]] = {
    "invoke_agent": Run,
    "invoke_workflow": Run,
    "chat": ModelCall,
    "generate_content": ModelCall,
    "text_completion": ModelCall,
    "embeddings": EmbeddingCall,
    "execute_tool": ToolCall,
    "retrieval": Retrieval,
}
# The attributes that state a span's kind, and what their values mean.
_KINDS: Final[dict[str, Mapping[str, type[Operation]]]] = {
    catalog.OPERATION: _OPERATIONS,
    _OPENINFERENCE: {
        "agent": Run,
        "llm": ModelCall,
        "embedding": EmbeddingCall,
        "tool": ToolCall,
        "retriever": Retrieval,
    },
    "traceloop.span.kind": {"agent": Run, "workflow": Run, "tool": ToolCall},
    "llm.request.type": {"chat": ModelCall, "completion": ModelCall, "embedding": EmbeddingCall},
}
_AGENT_NAMES: Final = (catalog.AGENT, "agent.name")
_MODEL_NAMES: Final = (catalog.REQUEST_MODEL, "llm.model_name", "embedding.model_name")
_NAMES: Final[dict[type[Operation], tuple[str, ...]]] = {
    Run: (*_AGENT_NAMES, "gen_ai.workflow.name", "traceloop.entity.name"),
    ModelCall: (*_MODEL_NAMES, catalog.RESPONSE_MODEL),
    EmbeddingCall: (*_MODEL_NAMES, catalog.RESPONSE_MODEL),
    ToolCall: (catalog.TOOL, "tool.name", "traceloop.entity.name"),
    Retrieval: (catalog.DATA_SOURCE,),
}
_PROVIDERS: Final = (catalog.PROVIDER, "gen_ai.system", "llm.provider", "llm.system")

# LlamaIndex's spans have no attributes until they end, but are named `Class.method`.
_LLAMA_INDEX: Final = "openinference.instrumentation.llama_index"
_METHODS: Final[dict[type[Operation], re.Pattern[str]]] = {
    Run: re.compile(r"\w+\.run"),
    ModelCall: re.compile(r"(?!\w*(Engine|Agent))\w+\.a?(stream_)?(chat|complete|predict)"),
    EmbeddingCall: re.compile(r"\w+\._?a?get_\w+_embedding\w*"),
    ToolCall: re.compile(r"\w*Tool\.(a?call|__call__)"),
    Retrieval: re.compile(r"\w*Retriever\._?a?retrieve"),
}
_UNIQUE_PART: Final = re.compile(r"[_ -]?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CANCELLATIONS: Final = ("CancelledError", "GeneratorExit", "KeyboardInterrupt")


class Meaning(NamedTuple):
    kind: type[Operation] | None = None
    name: str = ""
    is_named: bool = False  # Whether the name is the user's, rather than a class's or a method's.
    is_chain: bool = False  # A chain is a run only if it is outermost, and makes calls or fails.


NOTHING: Final = Meaning()


def meaning_of(span: ReadableSpan, is_open: bool) -> Meaning:
    """What is known so far. Many libraries set attributes after the start, or only at the end."""
    attributes, title, tracer = span.attributes or {}, sanitise.name(span.name), tracer_of(span)
    operation, _, subject = title.partition(" ")
    if tracer == _LLAMA_INDEX and "._prepare_" in title:
        return NOTHING  # It has the kind LLM, but sends nothing.
    kind = _stated_kind(attributes)
    if kind is None and not text(attributes, catalog.OPERATION):
        kind = _implied_kind(attributes, title, tracer, is_open)
    if kind is None:
        is_chain = tracer.startswith("openinference.") or _OPENINFERENCE in attributes
        return Meaning(None, _UNIQUE_PART.sub("", title), is_chain=True) if is_chain else NOTHING
    name = text(attributes, *_NAMES[kind]) or (subject if operation in _OPERATIONS else "")
    # An agent that has no name may be given a random one, which would make a label of each.
    if name and not (kind is Run and _UNIQUE_PART.fullmatch(name)):
        return Meaning(kind, name, is_named=True)
    return Meaning(kind, "" if kind in (ModelCall, EmbeddingCall) else _UNIQUE_PART.sub("", title))


def _stated_kind(attributes: Attributes) -> type[Operation] | None:
    for key, kinds in _KINDS.items():
        if key in attributes and (kind := kinds.get(text(attributes, key).lower())):
            return kind
    return None


def _implied_kind(
    attributes: Attributes, title: str, tracer: str, is_open: bool
) -> type[Operation] | None:
    if tracer == _LLAMA_INDEX:
        kind = next((kind for kind, names in _METHODS.items() if names.fullmatch(title)), None)
        return None if kind is not Run and _OPENINFERENCE in attributes else kind
    if text(attributes, catalog.REQUEST_MODEL) and text(attributes, "gen_ai.system"):
        return ModelCall  # The first conventions had no operation name.
    operation = title.partition(" ")[0]
    # Other spans may well begin with a common word, such as "chat", so that is only a guess.
    return _OPERATIONS.get(operation) if "_" in operation or (is_open and not attributes) else None


def tracer_of(span: ReadableSpan) -> str:
    name = getattr(span.instrumentation_scope, "name", "")
    return name if isinstance(name, str) else ""


def text(attributes: Attributes, *keys: str) -> str:
    for key in keys:
        if isinstance(value := attributes.get(key), str) and value:
            # `str()` of a member of a `(str, Enum)` is its name.
            return sanitise.name(str.__getitem__(value, slice(sanitise.MAX_NAME + 1)))
    return ""


def is_mcp_request(attributes: Attributes) -> bool:
    return "mcp.method.name" in attributes


def agent_of(attributes: Attributes) -> str:
    return text(attributes, *_AGENT_NAMES)


def provider_of(attributes: Attributes) -> str | None:
    return provider_name(text(attributes, *_PROVIDERS).lower()) or None


def usage_of(attributes: Attributes) -> Usage:
    count = span_usage.counts(attributes).get
    sent, read, written = map(count, (span_usage.INPUT, span_usage.READ, span_usage.WRITTEN))
    if sent is not None and (cached := (read or 0) + (written or 0)) > sent:
        sent += cached  # Older instrumentors copy Anthropic's count, which leaves out the cache.
    return Usage(sent, count(span_usage.OUTPUT), read, written, count(span_usage.REASONING))


def ending_of(span: ReadableSpan) -> tuple[str, str]:
    """The outcome and the error's type. A status description is content, and is never read."""
    error = text(span.attributes or {}, catalog.ERROR_TYPE)
    if not error and span.status.status_code is not StatusCode.ERROR:
        return outcomes.OK, ""
    for event in reversed(span.events):
        error = error or text(event.attributes or {}, "exception.type").rpartition(".")[2]
    return (outcomes.CANCELLED, "") if error.endswith(_CANCELLATIONS) else (outcomes.ERROR, error)
