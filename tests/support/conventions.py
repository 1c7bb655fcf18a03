"""Holds spans and metrics to the OpenTelemetry GenAI semantic conventions, v0.1.0.

The rules are stated here afresh, and never read from the product's catalog.

    conventions.check(spans=seen.spans, metrics=seen.metrics_data)   # in-memory SDK data
    conventions.check(spans=trace_requests, metrics=metric_requests) # OTLP protobufs

Only what the `agent_otel` scope emitted is judged, unless `scope=None`.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace

from tests.support.structured import SDK_NEEDS_JSON, plain

SCHEMA_URL = "https://opentelemetry.io/schemas/semconv-genai-dev/0.1.0-dev"
OUTCOMES = {"ok", "error", "rejected", "stopped", "cancelled", "paused", "abandoned"}


def _keys(words):
    """Attribute names, with `gen_ai.` put before those that take it."""
    bare = ("error.", "server.")
    return {word if word.startswith(bare) else f"gen_ai.{word}" for word in words.split()}


CONTENT = _keys(
    "input.messages output.messages system_instructions tool.definitions tool.call.arguments "
    "tool.call.result"
)
_ON_ANY_SPAN = "operation.name agent.name conversation.id error.type "
_REQUEST = (
    "request.model request.max_tokens request.temperature request.top_p request.stop_sequences "
    "request.frequency_penalty request.presence_penalty request.seed request.choice.count "
    "output.type response.finish_reasons input.messages output.messages system_instructions "
    "tool.definitions "
)
_INFERENCE = (
    "provider.name request.stream request.top_k request.reasoning.level server.address server.port "
    "request.previous_response.id prompt.name prompt.version prompt.variables response.id "
    "response.model response.time_to_first_chunk conversation.compacted usage.input_tokens "
    "usage.output_tokens usage.cache_read.input_tokens usage.cache_write.input_tokens "
    "usage.reasoning.output_tokens"
)
_TOOL = (
    "tool.name tool.call.id tool.type tool.description tool.call.arguments tool.call.result "
    "transfer.mode transfer.target.name"
)
# Our spans that are no operation: a stall, a score and a late crash of a hook.
_INSTANTS = ("agent_otel.stalled", "agent_otel.hook.crashed")
_INSTANT = (
    "agent.name conversation.id tool.name tool.type request.model provider.name data_source.id "
    "evaluation.name evaluation.score.value evaluation.score.label"
)
# Operation: (attribute that completes the span's name, kinds, required, allowed). The conventions
# allow usage on agent spans; we do not, because a sum over the trace would count it twice.
_AGENT_RULE = ("agent.name", {"INTERNAL"}, "", _REQUEST + "agent.description data_source.id")
_MODEL_RULE = ("request.model", {"CLIENT", "INTERNAL"}, "provider.name", _REQUEST + _INFERENCE)
SPANS = {
    **dict.fromkeys(["invoke_agent", "invoke_workflow", "invoke_runner"], _AGENT_RULE),
    **dict.fromkeys(["chat", "generate_content", "text_completion"], _MODEL_RULE),
    "embeddings": (
        "request.model",
        {"CLIENT"},
        "provider.name",
        "request.model response.model response.id usage.input_tokens embeddings.dimension.count "
        "request.encoding_formats",
    ),
    "retrieval": ("data_source.id", {"CLIENT"}, "", "data_source.id retrieval.query.text"),
    "plan": ("agent.name", {"INTERNAL"}, "", ""),
    "execute_tool": ("tool.name", {"INTERNAL", "SERVER"}, "tool.name", _TOOL),
}
_TYPES = {
    int: _keys(
        "usage.input_tokens usage.output_tokens usage.cache_read.input_tokens "
        "usage.cache_write.input_tokens usage.reasoning.output_tokens request.max_tokens "
        "request.seed request.top_k request.choice.count server.port "
        "embeddings.dimension.count"
    ),
    float: _keys(
        "request.temperature request.top_p request.frequency_penalty request.presence_penalty "
        "response.time_to_first_chunk evaluation.score.value"
    ),
    bool: _keys("request.stream conversation.compacted"),
    list: _keys(
        "response.finish_reasons request.stop_sequences input.messages output.messages "
        "system_instructions tool.definitions"
    ),
    dict: _keys("tool.call.arguments tool.call.result prompt.variables"),
}
_PART_FIELDS = {
    "text": {"content"},
    "reasoning": {"content"},
    "tool_call": {"name"},
    "tool_call_response": {"response"},
    "blob": {"modality", "content"},
    "file": {"modality", "file_id"},
    "uri": {"modality", "uri"},
}

_D = [0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92]
_A = [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 51.2, 102.4, 204.8, 409.6]
_A += [900, 1800, 3600, 7200, 14400, 43200, 86400]
_N = [1, 2, 4, 8, 16, 32, 64, 128]
_T = [4**n for n in range(14)]
_M = "operation.name provider.name "
_M_MAY = "request.model response.model server.address server.port "
_USAGE = ("{token}", None, _M + "token.modality", _M_MAY)
# Name: (unit, buckets or None for a counter, required, allowed). We add the agent's name to all.
METRICS = {
    "invoke_agent.duration": ("s", _A, "operation.name", "error.type request.model"),
    "invoke_agent.inference_calls": ("{inference_call}", _N, "operation.name", ""),
    "invoke_agent.tool_calls": ("{tool_call}", _N, "operation.name", ""),
    "execute_tool.duration": ("s", _D, "tool.name", "error.type tool.type"),
    "client.inference.duration": ("s", _D, _M, _M_MAY + "error.type"),
    "client.inference.time_to_first_chunk": ("s", _D, _M, _M_MAY),
    "client.inference.time_per_output_chunk": ("s", _D, _M, _M_MAY),
    "client.embeddings.duration": ("s", _D, _M, _M_MAY + "error.type"),
    "client.embeddings.operation.input_tokens": ("{token}", _T, _M, _M_MAY + "error.type"),
    "retrieval.duration": ("s", _D, "operation.name", "data_source.id error.type"),
    "client.inference.usage.input_tokens": _USAGE,
    "client.inference.usage.output_tokens": _USAGE,
    "client.inference.usage.cache_read.input_tokens": _USAGE,
    "client.inference.usage.cache_write.input_tokens": _USAGE,
    "client.inference.usage.reasoning.output_tokens": ("{token}", None, _M, _M_MAY),
    "client.inference.operation.input_tokens": ("{token}", _T, _M, _M_MAY + "error.type"),
    "client.inference.operation.output_tokens": ("{token}", _T, _M, _M_MAY + "error.type"),
}


@dataclass
class Span:
    name: str
    kind: str
    status: str
    attributes: dict
    scope: str = "agent_otel"
    schema_url: str = SCHEMA_URL
    events: list = field(default_factory=list)
    dropped_attributes: int = 0
    nanoseconds: int = 0


@dataclass
class Point:
    name: str
    kind: str
    unit: str
    attributes: dict
    buckets: list | None = None
    value: float | None = None
    scope: str = "agent_otel"
    schema_url: str = SCHEMA_URL


def check(spans=(), metrics=(), *, scope="agent_otel"):
    """Fails with every breach found, or if there was nothing to check."""
    judged = [
        item for item in (*read_spans(spans), *read_points(metrics)) if scope in (None, item.scope)
    ]
    assert judged, "no span or metric to check"
    found = sorted({f"{item.name}: {breach}" for item in judged for breach in breaches(item)})
    assert not found, "\n".join(["breaches of the GenAI conventions:", *found])


def _with_json_parsed(span):
    """The conventions allow JSON text for content where the SDK has no structured attributes."""
    attributes = dict(span.attributes)
    for key in CONTENT & attributes.keys():
        with suppress(TypeError, ValueError):
            attributes[key] = json.loads(attributes[key])
    return replace(span, attributes=attributes)


def breaches(item):
    if SDK_NEEDS_JSON and isinstance(item, Span):
        item = _with_json_parsed(item)
    if item.schema_url != SCHEMA_URL:
        yield f"schema URL is {item.schema_url!r}"
    for key, value in item.attributes.items():
        if value is None:
            yield f"{key} is None"
        elif key.startswith(("gen_ai.", "error.", "server.")):
            wanted = next((kind for kind, keys in _TYPES.items() if key in keys), str)
            if type(value) is not wanted:
                yield f"{key} is {type(value).__name__}, not {wanted.__name__}"
    yield from _span_breaches(item) if isinstance(item, Span) else _point_breaches(item)


def _span_breaches(span):
    attributes = span.attributes
    if span.name in _INSTANTS or "gen_ai.evaluation.name" in attributes:
        yield from _key_breaches(attributes, "", _INSTANT)
        return
    outcome = attributes.get("agent_otel.outcome")
    failed = span.status == "ERROR"
    if outcome not in OUTCOMES:
        yield f"outcome is {outcome!r}"
    if span.status == "OK":
        yield "status is OK; instrumentation leaves it unset"
    if not failed == ("error.type" in attributes) == (outcome == "error"):
        yield "status ERROR, error.type and the outcome `error` must go together"
    if "exception" in span.events:
        yield "exceptions are log events, not span events"
    if span.dropped_attributes:
        yield "attributes were dropped"
    if span.nanoseconds < 0:
        yield "it ends before it starts"
    operation = attributes.get("gen_ai.operation.name")
    if operation is None and span.name.split(" ")[0] not in SPANS:
        yield from _key_breaches(attributes, "", _ON_ANY_SPAN)
        return
    if operation not in SPANS:
        yield f"operation is {operation!r}"
        return
    subject, kinds, required, allowed = SPANS[operation]
    name = f"{operation} {attributes.get(f'gen_ai.{subject}', '')}".strip()
    if span.name.strip() != name:
        yield f"name should be {name!r}"
    if span.kind not in kinds:
        yield f"kind is {span.kind}"
    yield from _key_breaches(attributes, required, _ON_ANY_SPAN + allowed)
    yield from _usage_breaches(attributes)
    if attributes.get("gen_ai.request.stream") is False:
        yield "request.stream is set only when true"
    if "gen_ai.tool.call.result" in attributes and outcome != "ok":
        yield "a result is recorded only on success"
    for key in ("gen_ai.input.messages", "gen_ai.output.messages"):
        if isinstance(attributes.get(key), list):
            yield from _message_breaches(attributes[key])
    if isinstance(parts := attributes.get("gen_ai.system_instructions"), list):
        yield from _message_breaches([{"role": "system", "parts": parts}])
    if isinstance(tools := attributes.get("gen_ai.tool.definitions"), list):
        for tool in tools:
            if not {"type", "name"} <= tool.keys() <= {"type", "name", "description", "parameters"}:
                yield f"a tool definition has the fields {sorted(tool)}"
    if attributes.get("gen_ai.output.type", "text") not in ("text", "json", "image", "speech"):
        yield f"output type is {attributes['gen_ai.output.type']!r}"


def _key_breaches(attributes, required, allowed):
    for key in _keys(required):
        if not attributes.get(key):
            yield f"{key} is missing"
    for key in attributes.keys() - _keys(required) - _keys(allowed):
        if key.startswith("gen_ai."):
            yield f"{key} does not belong here"


def _usage_breaches(attributes):
    def tokens(key):
        value = attributes.get(f"gen_ai.usage.{key}_tokens")
        return value if isinstance(value, int) else None

    for whole, parts in (
        ("input", ["cache_read.input", "cache_write.input"]),
        ("output", ["reasoning.output"]),
    ):
        if any(tokens(part) == 0 for part in parts):
            yield "a token breakdown is set only when above zero"
        if tokens(whole) is not None and sum(tokens(part) or 0 for part in parts) > tokens(whole):
            yield f"{whole} tokens must include their parts"


def _message_breaches(messages):
    for message in messages:
        if message.get("role") not in ("system", "user", "assistant", "tool"):
            yield f"message role is {message.get('role')!r}"
        if not isinstance(message.get("parts"), list):
            yield "a message has no parts"
            continue
        for part in message["parts"]:
            needed = _PART_FIELDS.get(part.get("type"))
            if needed is None or needed - part.keys():
                yield f"malformed part of type {part.get('type')!r}"


def _point_breaches(point):
    if "gen_ai.agent.name" not in point.attributes:
        yield "gen_ai.agent.name is missing"
    if point.name.startswith("agent_otel."):
        return
    if not point.name.startswith("gen_ai.") or point.name[7:] not in METRICS:
        yield "not a metric of the conventions, nor under our own prefix"
        return
    unit, buckets, required, allowed = METRICS[point.name[7:]]
    if point.kind != ("histogram" if buckets else "counter"):
        yield f"is a {point.kind}"
    if point.unit != unit:
        yield f"unit is {point.unit!r}"
    if point.buckets != buckets:
        yield f"buckets are {point.buckets}"
    if not buckets and not point.value:
        yield "token counters take only values above zero"
    yield from _key_breaches(point.attributes, required, "agent.name " + allowed)
    for key in point.attributes.keys() - _keys(f"{required} {allowed} agent.name"):
        if not key.startswith("gen_ai."):
            yield f"{key} does not belong here"


def _many(data):
    if data is None:
        return []
    single = hasattr(data, "resource_spans") or hasattr(data, "resource_metrics")
    return [data] if single else data


def read_spans(data):
    """From SDK spans, or OTLP trace export requests."""
    for item in _many(data):
        if isinstance(item, Span):
            yield item
        elif hasattr(item, "resource_spans"):
            for resource in item.resource_spans:
                for scoped in resource.scope_spans:
                    yield from (_otlp_span(span, scoped) for span in scoped.spans)
        else:
            yield Span(
                item.name,
                item.kind.name,
                item.status.status_code.name,
                plain(item.attributes),
                item.instrumentation_scope.name,
                item.instrumentation_scope.schema_url,
                [event.name for event in item.events],
                item.dropped_attributes,
                item.end_time - item.start_time,
            )


def read_points(data):
    """From the SDK's `MetricsData`, or OTLP metric export requests."""
    for item in _many(data):
        if isinstance(item, Point):
            yield item
            continue
        for resource in item.resource_metrics:
            for scoped in resource.scope_metrics:
                for metric in scoped.metrics:
                    yield from _points(metric, scoped)


def _otlp_span(span, scoped):
    return Span(
        span.name,
        span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
        span.status.StatusCode.Name(span.status.code).removeprefix("STATUS_CODE_"),
        _decode_pairs(span.attributes),
        scoped.scope.name,
        scoped.schema_url,
        [event.name for event in span.events],
        span.dropped_attributes_count,
        span.end_time_unix_nano - span.start_time_unix_nano,
    )


def _points(metric, scoped):
    is_otlp = hasattr(metric, "WhichOneof")
    kind = metric.WhichOneof("data") if is_otlp else type(metric.data).__name__.lower()
    data = getattr(metric, kind) if is_otlp else metric.data
    if kind == "sum" and data.is_monotonic:
        kind = "counter"
    for point in data.data_points:
        buckets = value = None
        if kind == "histogram":
            buckets = list(point.explicit_bounds)
        elif kind == "counter":
            value = getattr(point, point.WhichOneof("value")) if is_otlp else point.value
        attributes = _decode_pairs(point.attributes) if is_otlp else plain(point.attributes)
        where = scoped.scope.name, scoped.schema_url
        yield Point(metric.name, kind, metric.unit, attributes, buckets, value, *where)


def _decode_pairs(pairs):
    return {pair.key: _decode(pair.value) for pair in pairs}


def _decode(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_decode(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return _decode_pairs(value.kvlist_value.values)
    return getattr(value, kind) if kind else None
