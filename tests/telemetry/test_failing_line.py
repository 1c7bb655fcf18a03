"""A failed span shows where it failed, and its message only if asked to."""

import asyncio
import json
import re
import threading

import pytest

import agent_otel as ao
from agent_otel.core.lifecycle import background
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


@pytest.mark.parametrize(
    ("call", "file"), [(json.loads, "json/decoder.py"), (pytest.fail, "_pytest/outcomes.py")]
)
def test_a_library_s_lines_leave_out_where_it_is_installed(seen, call, file):
    with pytest.raises((ValueError, pytest.fail.Exception)) as raised:
        call("")
    with ao.ToolCall("parse") as tool:
        tool.fail(OSError().with_traceback(raised.tb))

    assert f'File ".../{file}"' in seen.span("* parse").attributes["exception.stacktrace"]


def test_capture_errors_adds_messages_and_reasons_and_nothing_else():
    with capture(capture_errors=True, redact=r"sk-\w+") as seen:
        fail()
        with ao.ToolCall("refund", {"order": "ARGUMENT"}) as call:
            call.reject("too old, sk-secret")

    assert seen.span("* find_order").status.description == "CANARY lookup, [redacted]"
    assert seen.span("* refund").attributes["agent_otel.reason"] == "too old, [redacted]"
    assert seen.logs[1].attributes["exception.message"] == "CANARY lookup, [redacted]"
    assert not re.search(b"ARGUMENT|PROMPT|sk-secret", exported.everything(seen))


def test_a_hook_s_first_crash_on_an_operation_shows_its_line_but_no_text(seen):
    def audit(event):
        query_orders("ARGUMENT")

    hooks = ao.Hooks()
    hooks.on_event(name="audit")(audit)
    with ao.Run("support", hooks=hooks):
        ao.emit("first")
        ao.emit("second")
    seen.hook_errors.clear()

    events = seen.span("invoke_agent *").events
    (crash,) = (event.attributes for event in events if event.name == "agent_otel.hook.crashed")
    assert (crash["agent_otel.hook"], crash["exception.type"]) == ("audit", "OSError")
    assert re.findall(r", in (\w+)", crash["exception.stacktrace"]) == ["audit", "query_orders"]
    assert not re.search(b"ARGUMENT|no answer", exported.everything(seen))


def test_a_hook_that_crashes_after_its_span_has_ended_gets_a_span_beneath_it(seen):
    has_ended = threading.Event()

    async def audit(run):
        await asyncio.to_thread(has_ended.wait)
        query_orders("ARGUMENT")

    hooks = ao.Hooks()
    hooks.on_end(ao.Run, name="audit")(audit)
    with ao.Run("support", hooks=hooks):
        pass
    has_ended.set()
    assert background.drain(30)
    seen.hook_errors.clear()

    crash = seen.span("agent_otel.hook.crashed")
    assert crash.parent.span_id == seen.span("invoke_agent *").context.span_id
    assert crash.attributes["gen_ai.agent.name"] == "support"
    assert "in query_orders" in crash.attributes["exception.stacktrace"]
