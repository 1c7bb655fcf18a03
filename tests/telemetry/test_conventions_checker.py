"""The checker has to be able to fail."""

from dataclasses import replace

import pytest

import agent_otel as ao
from tests.support import conventions
from tests.support.structured import SDK_NEEDS_JSON
from tests.telemetry import exported

# JSON text is a breach only where the SDK could have kept the structure.
NOT_MESSAGES = '"hello"' if SDK_NEEDS_JSON else "[]"


@pytest.fixture
def good(seen):
    with ao.Run("a"), ao.ModelCall("m", "openai") as call:
        call.usage = ao.Usage(10, 1)
    return seen


def test_memory_and_the_wire_read_alike(good):
    assert list(conventions.read_spans(good.spans)) == list(
        conventions.read_spans(exported.traces(good))
    )
    assert list(conventions.read_points(good.metrics_data)) == list(
        conventions.read_points(exported.metrics(good))
    )


@pytest.mark.parametrize(
    ("fields", "attributes", "breach"),
    [
        ({"name": "ChatOpenAI"}, {}, "name should be 'chat m'"),
        ({"kind": "SERVER"}, {}, "kind is SERVER"),
        ({"status": "OK"}, {}, "status is OK"),
        ({"status": "ERROR"}, {}, "must go together"),
        ({"schema_url": ""}, {}, "schema URL"),
        ({}, {"error.type": "X"}, "must go together"),
        ({}, {"gen_ai.provider.name": ""}, "provider.name is missing"),
        ({}, {"gen_ai.system": "openai"}, "does not belong"),
        ({}, {"gen_ai.usage.cache_read.input_tokens": 11}, "must include their parts"),
        ({}, {"gen_ai.input.messages": NOT_MESSAGES}, "is str, not list"),
        ({}, {"gen_ai.input.messages": [{"role": "user", "parts": [{}]}]}, "malformed part"),
    ],
)
def test_a_faulty_span_is_caught(good, fields, attributes, breach):
    span = next(conventions.read_spans(good.spans))
    with pytest.raises(AssertionError, match=breach):
        conventions.check([replace(span, attributes=span.attributes | attributes, **fields)])


@pytest.mark.parametrize(
    ("fields", "breach"),
    [
        ({"name": "gen_ai.client.token.usage"}, "not a metric of the conventions"),
        ({"unit": "ms"}, "unit is"),
        ({"buckets": [0, 5, 10]}, "buckets are"),
        ({"attributes": {"session": "1"}}, "session does not belong"),
    ],
)
def test_a_faulty_metric_is_caught(good, fields, breach):
    points = conventions.read_points(good.metrics_data)
    point = next(point for point in points if point.name.endswith("inference.duration"))
    with pytest.raises(AssertionError, match=breach):
        conventions.check(metrics=[replace(point, **fields)])


def test_having_nothing_to_check_fails():
    with pytest.raises(AssertionError, match="no span or metric"):
        conventions.check([], [])
