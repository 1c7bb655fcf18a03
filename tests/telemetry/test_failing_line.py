"""A failed span shows where it failed, and its message only if asked to."""

import re

import pytest

import agent_otel as ao
from agent_otel.testing import capture
from tests.telemetry import exported


def query_orders(customer):
    raise OSError(f"no answer for {customer} with sk-secret")


@ao.tool
def find_order(customer):
    try:
        query_orders(customer)
    except OSError as error:
        raise LookupError("CANARY lookup, sk-secret") from error


def fail():
    with pytest.raises(LookupError), ao.Run("support", "PROMPT"):
        find_order("ARGUMENT")


def test_the_stack_trace_has_the_apps_lines_and_the_cause_but_no_text(seen):
    fail()

    stack = seen.span("execute_tool *").attributes["exception.stacktrace"]
    assert re.findall(r", in (\w+)|\n(\w+Error)", stack) == [
        ("find_order", ""),
        ("query_orders", ""),
        ("", "OSError"),
        ("find_order", ""),
        ("", "LookupError"),
    ]
    assert f'File "{__file__}", line {query_orders.__code__.co_firstlineno + 1}, in' in stack
    assert not re.search(b"CANARY|ARGUMENT|PROMPT|no answer", exported.everything(seen))


def test_capture_errors_adds_messages_and_reasons_and_nothing_else():
    with capture(capture_errors=True, redact=r"sk-\w+") as seen:
        fail()
        with ao.ToolCall("refund", {"order": "ARGUMENT"}) as call:
            call.reject("too old, sk-secret")

    assert seen.span("* find_order").status.description == "CANARY lookup, [redacted]"
    assert seen.span("* refund").attributes["agent_otel.reason"] == "too old, [redacted]"
    assert seen.logs[1].attributes["exception.message"] == "CANARY lookup, [redacted]"
    assert not re.search(b"ARGUMENT|PROMPT|sk-secret", exported.everything(seen))
