"""Our encoder gives what the SDK's does."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.trace import (
    Link,
    NonRecordingSpan,
    SpanContext,
    SpanKind,
    StatusCode,
    TraceFlags,
    TraceState,
    set_span_in_context,
)

from agent_otel.telemetry.export import encoding
from agent_otel.telemetry.privacy.json_text import Cleared

scalars = st.one_of(
    st.sampled_from([0, 1, 1.0, True, False, "", Cleared("cleared"), b"bytes"]),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False).map(lambda number: number + 0.0),  # No negative zero.
    st.text(max_size=300),
)
keys = st.sampled_from("abcde")
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=5
)
attributes = st.dictionaries(keys, values)
REMOTE = SpanContext(7, 8, True, TraceFlags(1), TraceState([("vendor", "x"), ("other", "y")]))


def ours(spans):
    body = encoding.spans_request(
        (encoding.span(span), span.resource, span.instrumentation_scope) for span in spans
    )
    return type(encode_spans([])).FromString(body)


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=HealthCheck)
@given(attributes, st.sampled_from(SpanKind), st.sampled_from(StatusCode), st.booleans())
def test_spans_are_encoded_as_the_sdk_does(attributes, kind, status, has_parent):
    limits = SpanLimits(max_attributes=3, max_events=1, max_links=1)
    provider = TracerProvider(
        resource=Resource({"a": 1}, "url"), span_limits=limits, shutdown_on_exit=False
    )
    parent = set_span_in_context(NonRecordingSpan(REMOTE)) if has_parent else None
    spans = []
    for scope in ("first", "second"):
        tracer = provider.get_tracer(scope, "1.0", "schema")
        span = tracer.start_span("span", parent, kind, attributes, [Link(REMOTE, attributes)] * 2)
        for _ in range(2):
            span.add_event("event", attributes)
        span.set_status(status, "why" if status is StatusCode.ERROR else None)
        span.end()
        spans.append(span)

    expected = encode_spans(spans)
    for scope in expected.resource_spans[0].scope_spans:
        if status is StatusCode.UNSET:  # An empty status and none are the same.
            scope.spans[0].ClearField("status")
    assert ours(spans) == expected


@pytest.mark.parametrize("value", ["\ud83e", 2**63])
def test_a_value_that_otlp_cannot_hold_raises_what_its_caller_expects(value):
    span = (
        TracerProvider(shutdown_on_exit=False)
        .get_tracer("t")
        .start_span("s", attributes={"k": value})
    )
    with pytest.raises(ValueError, match=r"surrogate|out of range|UTF-8"):
        encoding.span(span)
