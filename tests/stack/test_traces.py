"""A run of the reference agent, through the Collector, as Jaeger gives it back."""

import json
import re
import sys

import pytest

from tests.stack.clients import (
    CAPTURING,
    agent_environment,
    eventually,
    finish,
    get,
    spans_in,
    trace,
    workload,
)

TREE = """\
invoke_agent reference
  plan reference
    chat scripted
  plan reference
    chat scripted
  chat scripted
  execute_tool list_files
  execute_tool read_file (error)
  chat scripted
  execute_tool search
  chat scripted
  execute_tool ask_reader
    invoke_agent reader
      chat scripted
      execute_tool read_file
      chat scripted
  chat scripted
"""
SERVICE = "reference-demo"


def outline(spans, parent=None, depth=0):
    children = [span for span in spans if (span.get("parentSpanId") or None) == parent]
    return "".join(
        f"{'  ' * depth}{span['name']}{' (error)' * (span['status'].get('code') == 2)}\n"
        + outline(spans, span["spanId"], depth + 1)
        for span in sorted(children, key=lambda span: int(span["startTimeUnixNano"]))
    )


@pytest.fixture(scope="module")
def jaeger(layout):
    return layout.url("JAEGER_UI_PORT")


@pytest.fixture(scope="module")
def trace_id(layout, jaeger):
    printed = finish(
        [sys.executable, "-m", "agent_otel", "demo"], agent_environment(layout, SERVICE)
    )
    trace_id = re.search(r"Trace id: (\w+)", printed)[1]

    def complete():
        assert len(trace(jaeger, trace_id)) == len(TREE.splitlines())

    eventually(complete)
    return trace_id


def test_the_tree_is_right(jaeger, trace_id):
    # These two run in parallel, so either may start first.
    parallel = ["  execute_tool list_files\n", "  execute_tool read_file (error)\n"]
    swapped = TREE.replace("".join(parallel), "".join(reversed(parallel)))
    assert outline(trace(jaeger, trace_id)) in (TREE, swapped)


@pytest.mark.parametrize("operation", ["invoke_agent reader", "execute_tool search"])
def test_it_is_found_by_agent_and_by_tool(jaeger, trace_id, operation):
    search = {
        "query.service_name": SERVICE,
        "query.operation_name": operation,
        "query.start_time_min": "2020-01-01T00:00:00Z",
        "query.start_time_max": "2100-01-01T00:00:00Z",
    }
    found = spans_in(get(f"{jaeger}/api/v3/traces", **search))
    assert {span["traceId"] for span in found} == {trace_id}


@pytest.mark.parametrize(
    ("operation", "tags", "matches"),
    [
        ("execute_tool read_file", {"error": "true"}, True),
        ("", {"error.type": "TimeoutError"}, False),
        ("", {"error.type": "FileNotFoundError"}, True),
        ("", {"agent_otel.outcome": "rejected"}, True),
        ("", {"gen_ai.agent.name": "reader", "gen_ai.tool.name": "read_file"}, True),
    ],
)
def test_the_runbooks_tag_searches_find_it(jaeger, trace_id, operation, tags, matches):
    # The route behind the search page: in Jaeger 2.12, /api/v3 takes no tags over HTTP.
    found = get(f"{jaeger}/api/traces", service=SERVICE, operation=operation, tags=json.dumps(tags))
    assert [result["traceID"].zfill(32) for result in found["data"]] == [trace_id] * matches


def test_a_span_too_large_for_jaeger_is_kept_with_less_content(layout, jaeger):
    env = agent_environment(layout, "large", **CAPTURING)
    trace_id = finish(workload("ever_larger_calls"), env).strip()

    def content(span):
        found = {item["key"]: item["value"] for item in span["attributes"]}
        cut = found.get("agent_otel.cut", {}).get("stringValue", "").partition(":")[0]
        return cut, sorted(key for key in found if key.endswith((".messages", ".result")))

    def check():
        calls = [span for span in trace(jaeger, trace_id) if span.get("parentSpanId")]
        calls.sort(key=lambda span: int(span["startTimeUnixNano"]))
        assert [content(span) for span in calls] == [
            ("", ["gen_ai.input.messages", "gen_ai.output.messages"]),
            ("the prompt", ["gen_ai.output.messages"]),
            ("all content", []),
            ("all content", []),
        ]

    eventually(check)
