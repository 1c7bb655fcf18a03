"""Applies the content setting, redaction and size limits to spans that other code creates.

Making our tracer provider the global one activates the tracing built into several frameworks, most
of which record prompts by default. Some also write on the current span, which may be ours.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, Status

from agent_otel.telemetry import catalog, sdk_compat
from agent_otel.telemetry.foreign import urls
from agent_otel.telemetry.foreign.position import Position
from agent_otel.telemetry.privacy import json_text, sanitise
from agent_otel.telemetry.privacy.content import KEYS, Content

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
_AI_TRACERS = re.compile(
    r"gen_?ai|openinference|gcp\.vertex|strands|pydantic.ai|crewai|langsmith|^mcp-python|^fastmcp"
)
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
    r"|mcp\.resource\.uri|fastmcp\.component\.key"  # A URI holds its template's arguments.
)
_LONGER_THAN_OURS = 2 * sanitise.MAX_TEXT
# Keys that other libraries write on the current span, and that we never write.
_THEIR_KEYS = ("input.value", "output.value")
# Text attributes that are not content by the conventions, and that users set in `attributes`.
_SETTINGS = re.compile(
    r"gen_ai\.(agent|tool)\.description"
    r"|gen_ai\.request\.(stop_sequences|encoding_formats|reasoning\.level)"
    r"|gen_ai\.(prompt\.(name|version)|evaluation\.score\.label|transfer\.mode)"
    r"|gen_ai\.openai\.(request|response)\.(response_format|service_tier|system_fingerprint)"
)
_THEIR_EVENTS = re.compile(r"exception|gen_ai\.(\w+\.message|choice|content\..*|.*\.details)")
# Request and response data that web frameworks and HTTP clients record, on any span.
_REQUEST_DATA = re.compile(
    r"url\.fragment|fastapi\.arguments\..*"
    r"|(http\.)?(request|response)[._](body(\.content|\.text)?|payload|data|params)"
)
# On a span inside an operation, these attributes can repeat the operation's arguments.
_FROM_ARGUMENTS = re.compile(
    r"exception\.(message|stacktrace)|error\.message|db\.statement(\.parameters)?"
    r"|db\.query\.text|db\.(query|operation)\.parameter\..*|graphql\.document"
    r"|process\.command_(args|line)|messaging\.message\.body"
)
_MAX_JSON = 4_000_000


def is_about_ai(span: ReadableSpan) -> bool:
    if _AI_TRACERS.search(getattr(span.instrumentation_scope, "name", "")):
        return True
    holders: tuple[Any, ...] = (span, *span.events, *span.links)
    keys = [key for holder in holders for key in sdk_compat.plain(holder.attributes)]
    keys += (event.name for event in span.events)
    return any(str(key).startswith(_AI_NAMESPACES) for key in keys)


def is_as_we_made_it(span: ReadableSpan) -> bool:
    """A quick test, by keys and types alone, for a span of ours that `cleaned` would not change.

    Its size, and whether OTLP can encode its values, are for the caller to check.
    """
    if getattr(span.instrumentation_scope, "name", "") != catalog.SCOPE:
        return False
    attributes, events, links = sdk_compat.parts_of(span)
    described = span.status.description
    is_our_status = not described or isinstance(described, json_text.Cleared)
    if links or not (is_our_status or described == attributes.get(catalog.ERROR_TYPE)):
        return False
    for event in events:
        if not _is_plain(event.name, sdk_compat.plain(event.attributes)):
            return False
    return _is_plain("", attributes)


def _is_plain(event: str, attributes: Mapping[str, Any]) -> bool:
    return _has_no_content(event, tuple(attributes), tuple(map(type, attributes.values())))


@lru_cache(maxsize=500)
def _has_no_content(event: str, keys: tuple[str, ...], types: tuple[type, ...]) -> bool:
    return not _THEIR_EVENTS.fullmatch(str(event)) and not any(
        key in KEYS or _is_their_key(key, issubclass(kind, int | float))
        for key, kind in zip(keys, types, strict=True)
    )


def cleaned(span: ReadableSpan, content: Content) -> ReadableSpan:
    tracer = getattr(span.instrumentation_scope, "name", "")
    # Copied, as the SDK's own mappings are slow to walk.
    holders: tuple[Any, ...] = (span, *span.events, *span.links)
    parts = [sdk_compat.plain(holder.attributes) for holder in holders]
    is_ours = tracer == catalog.SCOPE and not _others_wrote_on(span, parts, content)
    if is_ours and all(map(_all_fit, parts)):
        return span
    about_ai, other = is_about_ai(span), sanitise.Copier()
    position, route = Position.of(span), parts[0].get("http.route")

    def is_content(key: str, value: object, all_content: bool) -> bool:
        return bool(
            (about_ai and (all_content or _is_content(key, value)))
            or (position.is_inside and _FROM_ARGUMENTS.fullmatch(key))
            or _REQUEST_DATA.fullmatch(key)
            or (isinstance(value, str) and value in position.quoting)
        )

    def clean(attributes: Mapping[str, Any] | None, all_content: bool = False) -> dict[str, Any]:
        kept = {}
        for key, value in (attributes or {}).items():
            if is_ours or type(value) is json_text.Cleared:
                kept[sanitise.name(key)] = value if _fits(value) else other.copy(value)
            elif key in urls.KEYS and not all_content:
                kept[key] = urls.cleaned(key, value, content, route, position)
            elif not is_content(key, value, all_content):
                kept[sanitise.name(key)] = other.copy(value)
            elif content.enabled:
                kept[sanitise.name(key)] = _redacted(value, content)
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
        links=[Link(link.context, clean(link.attributes)) for link in span.links],
        kind=span.kind,
        status=status,
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=_encodable_scope(span.instrumentation_scope),
    )


def _redacted(value: object, content: Content) -> Any:
    """Redacts a value. JSON text is parsed first, as escapes would hide a secret from a rule."""
    if isinstance(value, json_text.JsonText):
        return value
    if isinstance(value, str) and value[:1] in ("{", "[") and len(value) <= _MAX_JSON:
        with suppress(ValueError, RecursionError):
            parsed = json.loads(value)
            copied = content.value(parsed)
            text = value if copied == parsed else json.dumps(copied, ensure_ascii=False)
            # Redact the text too: a rule such as `"password": ".*?"` matches only that form.
            return content.text(text)
    return content.value(value)


def _encodable_scope(scope: InstrumentationScope | None) -> InstrumentationScope | None:
    if scope is None:
        return None
    texts = (scope.name, scope.version, scope.schema_url)
    if _fits(texts) and _fits(scope.attributes):
        return scope
    name, version, schema_url = map(sanitise.name, texts)
    return InstrumentationScope(
        name, version, schema_url, sanitise.attributes(scope.attributes or {})
    )


def _fits(value: object) -> bool:
    """Whether OTLP can encode the value. The encoder logs a traceback for each that it cannot."""
    if isinstance(value, str):
        return sanitise.encodable(value) == value
    if isinstance(value, int):
        return -(2**63) <= value < 2**63
    if isinstance(value, list | tuple):
        return all(map(_fits, value))
    return isinstance(value, float) or not isinstance(value, Mapping) or _all_fit(value)


def _all_fit(attributes: Mapping[str, Any]) -> bool:
    for value in attributes.values():
        if not ((type(value) is str and value.isascii()) or _fits(value)):
            return False
    return _fits("".join(attributes))


def _others_wrote_on(ours: ReadableSpan, parts: list[Mapping[str, Any]], content: Content) -> bool:
    """Whether other code has put content, or a name that OTLP cannot encode, on our span.

    `parts` are the span's attributes, then those of each event and link.
    """
    attributes = parts[0]
    error_type, described = attributes.get(catalog.ERROR_TYPE), ours.status.description
    if described and described != error_type and not isinstance(described, json_text.Cleared):
        return True
    for event in ours.events:
        if _THEIR_EVENTS.fullmatch(name := str(event.name)) or sanitise.encodable(name) != name:
            return True
    for part in parts:
        for key, value in part.items():
            if isinstance(value, json_text.JsonText):
                continue
            if key in KEYS:
                # Our own content is structured or `JsonText`, and is never on an event or a link.
                if isinstance(value, str) or part is not attributes or not content.enabled:
                    return True
            elif _is_their_key(key, isinstance(value, int | float)) or (
                isinstance(value, str) and len(value) > _LONGER_THAN_OURS
            ):
                return True
    return sanitise.encodable(ours.name) != ours.name


@lru_cache(maxsize=1_000)
def _is_their_key(key: str, is_number: bool) -> bool:
    if key.startswith(_AI_NAMESPACES):
        return _is_content(key, 0 if is_number else "") and not _SETTINGS.fullmatch(key)
    return key in _THEIR_KEYS


def _is_content(key: str, value: object) -> bool:
    if not key.startswith(_AI_NAMESPACES):
        return bool(_CONTENT.fullmatch(key))
    if key in KEYS or _INSIDE_A_MESSAGE.search(key):
        return True
    return not isinstance(value, int | float) and not _HARMLESS.fullmatch(key)
