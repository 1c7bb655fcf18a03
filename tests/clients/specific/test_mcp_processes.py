"""An untouched server under `agent-otel run`, in a process of its own."""

import asyncio
import json
import socket
import subprocess
import sys

import pytest
from mcp.client.streamable_http import streamable_http_client

import agent_otel as ao
from tests.frameworks.waiting import until
from tests.support.mcp_sessions import SERVER, UNDER_RUN, command, over_stdio, said, session_on
from tests.support.otlp_receiver import OtlpReceiver, free_port


@pytest.fixture
def receiver():
    with OtlpReceiver() as receiver:
        yield receiver


async def work(session):
    for name in ("first", "second"):
        with ao.Run(name):
            assert said(await session.call_tool("divide", {"a": 8, "b": 2}))[1] == "quotient 4"
            assert said(await session.call_tool("tell", {"secret": "CANARY", "fail": True}))[0]


def check(seen, receiver):
    served = [span for span in receiver.spans if "gen_ai.tool.name" in span.attributes]
    assert [(span.name, span.kind, span.trace_id, span.parent_id) for span in served] == [
        (span.name, "SERVER", span.trace_id, span.span_id) for span in seen.tool_calls
    ]
    assert [span.attributes.get("error.type") for span in served] == [None, "PermissionError"] * 2
    assert receiver.total("agent_otel.tool.failures", gen_ai_agent_name="sums") == 2
    assert receiver.total("agent_otel.runs") == 0
    assert seen.count("agent_otel.tool.failures", gen_ai_agent_name="first") == 1
    assert [log.event_name for log in receiver.logs] == ["gen_ai.execute_tool.exception"] * 2
    assert b"CANARY" not in receiver.raw + seen.raw


async def test_over_stdio_until_the_client_closes_it(exported, receiver):
    async with over_stdio(command(receiver.env(), *UNDER_RUN)) as session:
        await work(session)
    check(exported(), receiver)


async def test_over_http_until_it_is_terminated(exported, receiver):
    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    port = free_port()
    arguments = [sys.executable, *UNDER_RUN, SERVER, str(port)]
    with subprocess.Popen(arguments, env=receiver.env()) as server:
        try:
            await until(is_listening, timeout=120)
            url = f"http://127.0.0.1:{port}/mcp?key=CANARY"
            async with session_on(streamable_http_client(url)) as session:
                await work(session)
        finally:
            server.terminate()
            await asyncio.to_thread(server.wait, 60)
    check(seen := exported(), receiver)
    attributes = seen.tool_calls[0].attributes
    assert (attributes["server.address"], attributes["server.port"]) == ("127.0.0.1", port)
    served = receiver.spans_named("execute_tool divide")[0].attributes
    for key in ("mcp.session.id", "mcp.protocol.version"):
        assert attributes[key] == served[key]


def test_stdout_has_only_the_protocol_and_sigterm_delivers_a_hung_call(receiver):
    def send(method, params, **more):
        message = {"jsonrpc": "2.0", "method": method, "params": params, **more}
        server.stdin.write(f"{json.dumps(message)}\n")
        server.stdin.flush()
        return more and json.loads(server.stdout.readline())

    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    arguments = [sys.executable, *UNDER_RUN, "--console", SERVER]
    with subprocess.Popen(arguments, env=receiver.env(), text=True, **pipes) as server:
        try:
            client = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
            send("initialize", {"protocolVersion": "2025-06-18", **client}, id=1)
            send("notifications/initialized", {})
            failing = {"name": "divide", "arguments": {"a": 1, "b": 0}}
            assert send("tools/call", failing, id=2)["result"]["isError"]
            progress = send("tools/call", {"name": "hang", "_meta": {"progressToken": 1}}, id=3)
            assert progress["method"] == "notifications/progress"
        finally:
            server.terminate()
        out, errors = server.stdout.read(), server.stderr.read()
    assert (out, "execute_tool divide" in errors) == ("", True)
    assert receiver.span("execute_tool hang").attributes["agent_otel.outcome"] != "ok"
