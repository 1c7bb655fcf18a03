"""Other libraries' spans in a pipeline that we build: the same content switch, the same sanitiser.

We make our tracer provider the global one, which wakes the tracing built into several frameworks,
and most of it records prompts by default.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import Status

from agent_otel.telemetry import sanitise
from agent_otel.telemetry.content import KEYS, Content

_AI_NAMESPACES = (
    "gen_ai.",
    "llm.",
    "openinference.",
    "traceloop.",
    "gcp.vertex.agent.",
    "pydantic_ai.",
    "langsmith.",
    "langfuse.",
    "crewai.",
)
_AI_TRACERS = re.compile(r"gen_?ai|openinference|gcp\.vertex|strands|pydantic.ai|crewai|langsmith")
# In those namespaces, text is content unless its key is known to be harmless.
_HARMLESS = re.compile(
    r"(.*[._])?(name|id|model|type|kind|version|provider|status|finish_reasons?)"
    r"|.*\.(start|end)_time|(gen_ai|llm)\.system|gen_ai\.agent\.tools"
)
_INSIDE_A_MESSAGE = re.compile(r"\.(prompt|completion|\w*messages|metadata|variable)\.")
# What AI libraries record outside their namespaces, in attributes and in events.
_CONTENT = re.compile(
    r"(input|output)(\.value)?|(retrieval|reranker|embedding|message|tool_call)\..*"
    r"|tool\.(parameters|result)|tool_(arguments|response)|final_result|all_messages_events"
    r"|events|system_prompt|model_request_parameters|metadata|content|message|prompt"
    r"|logfire\.msg|exception\.(message|stacktrace)|error\.message"
)


def cleaned(span: ReadableSpan, content: Content) -> ReadableSpan:
    parts = [span.attributes or {}, *(event.attributes or {} for event in span.events)]
    keys = [*(key for part in parts for key in part), *(event.name for event in span.events)]
    tracer = getattr(span.instrumentation_scope, "name", "")
    about_ai = _AI_TRACERS.search(tracer) or any(str(k).startswith(_AI_NAMESPACES) for k in keys)
    other = sanitise.Copier()

    def clean(attributes: Mapping[str, Any] | None, all_content: bool = False) -> dict[str, Any]:
        kept = {}
        for key, value in (attributes or {}).items():
            if not (about_ai and (all_content or _is_content(key, value))):
                kept[sanitise.name(key)] = other.copy(value)
            elif content.enabled:
                kept[sanitise.name(key)] = content.value(value)
        return kept

    status = span.status
    if status.description:
        described = clean({"error.message": status.description})
        status = Status(status.status_code, described.get("error.message"))
    return ReadableSpan(
        name=sanitise.name(span.name),
        context=span.context,
        parent=span.parent,
        resource=span.resource,
        attributes=clean(span.attributes),
        events=[
            Event(
                sanitise.name(event.name),
                clean(event.attributes, all_content=str(event.name).startswith(_AI_NAMESPACES)),
                event.timestamp,
            )
            for event in span.events
        ],
        links=span.links,
        kind=span.kind,
        status=status,
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )


def _is_content(key: str, value: object) -> bool:
    if not key.startswith(_AI_NAMESPACES):
        return bool(_CONTENT.fullmatch(key))
    if key in KEYS or _INSIDE_A_MESSAGE.search(key):
        return True
    return not isinstance(value, int | float) and not _HARMLESS.fullmatch(key)
