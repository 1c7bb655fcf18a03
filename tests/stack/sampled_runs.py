"""Runs for the samplers to judge. Prints their trace ids by kind, and goes on at each line read."""

import json
import logging
import sys
import threading
from collections import defaultdict
from contextlib import suppress

from opentelemetry import trace

import agent_otel as ao

EACH = 8  # so that no kind is kept only by being in the share

telemetry = ao.setup()
tracer = trace.get_tracer("app")
traces = defaultdict(list)


def note(kind, run):
    traces[kind].append(run.trace_id)
    return run


def call(run):
    ao.ToolCall("search", parent=run).start().end()


def send():
    assert telemetry.flush(120)
    print(json.dumps(traces), flush=True)
    sys.stdin.readline()


def short_runs():
    with suppress(TimeoutError), ao.Run("support") as run:
        call(note("failed", run))
        raise TimeoutError
    with suppress(ao.Stop), ao.Run("support") as run:
        call(note("stopped", run))
        raise ao.Stop("budget")
    with ao.Run("support") as run, ao.ToolCall("search") as tool:
        note("failed call", run)
        tool.fail(TimeoutError())
    with ao.Run("support") as run, ao.ToolCall("refund") as tool:
        note("rejected call", run)
        tool.reject("no", by="limit")
    with ao.Run("support") as run, tracer.start_as_current_span("node") as span:
        note("rejected in a framework's span", run)
        span.add_event("agent_otel.rejected")


def mixed():
    for _ in range(100):
        with ao.Run("support") as run:
            call(note("healthy", run))
    unfinished, queued = [], []
    for _ in range(EACH):
        short_runs()
        unfinished.append(note("long", ao.Run("support").start()))
        with tracer.start_as_current_span("POST /jobs"):
            unfinished.append(note("outlives its request", ao.Run("support").start()))
        with tracer.start_as_current_span("POST /jobs") as request:
            queued.append(request)
            traces["queued"].append(f"{request.get_span_context().trace_id:032x}")
    for run in unfinished:
        call(run)
    send()

    for trace_id in traces["healthy"]:
        ao.score("helpful", 1.0, trace_id=trace_id)
    for run in unfinished:
        call(run)
    send()

    for run in unfinished:
        run.end(TimeoutError())
    for request in queued:
        with trace.use_span(request), ao.Run("support") as run:
            call(run)
            run.fail(TimeoutError())
    send()


def stalled():
    """Runs that end well as soon as their stall is reported."""
    reports = threading.Semaphore(0)
    handler = logging.Handler()
    handler.emit = lambda record: "agent_otel.stalled" in record.getMessage() and reports.release()
    logging.getLogger("agent_otel").addHandler(handler)
    runs = [note("stalled", ao.Run("support").start()) for _ in range(EACH)]
    for _ in runs:
        assert reports.acquire(timeout=120)
    for run in runs:
        run.end()
    send()


globals()[sys.argv[1]]()
