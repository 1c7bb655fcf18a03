"""Servers in this process."""

import asyncio
import copy
import pickle

import cloudpickle
import mcp
import pytest
from mcp import types
from mcp.server import Server

import agent_otel as ao
from agent_otel.clients.mcp import ADAPTER
from agent_otel.kit import Seam
from agent_otel.policies import budget
from tests.frameworks.exported import outcome
from tests.frameworks.waiting import until
from tests.support.mcp_server import MCPServer, build
from tests.support.mcp_sessions import IS_V2, in_memory, said, wire

FAILURES = "agent_otel.tool.failures"
TRACE = "0af7651916cd43dd8448eb211c80319c"


@pytest.fixture
def hooks():
    return ao.Hooks()


@pytest.fixture(params=["session", "client"] if IS_V2 else ["session"])
def connect(request):
    return in_memory if request.param == "session" else mcp.Client


def served(seen):
    return [span for span in seen.tool_calls if span.kind == "SERVER"]


async def test_each_side_counts_a_failure_once_under_its_own_name(exported, hooks, connect):
    judged, ended = [], []
    hooks.before(ao.ToolCall)(judged.append)
    hooks.on_end(ao.ToolCall)(ended.append)
    ao.instrument(hooks=hooks)
    async with connect(build()) as session:
        await session.list_tools()
        exported.forget()
        with ao.Run("worker"):
            await session.call_tool("tell", {"secret": "CANARY", "fail": True})

    seen = exported()
    run, sent, received = seen.spans
    assert (sent.parent_id, received.parent_id) == (run.span_id, sent.span_id)
    assert (received.kind, received.attributes["error.type"]) == ("SERVER", "PermissionError")
    assert [seen.count(FAILURES, gen_ai_agent_name=name) for name in ("worker", "sums")] == [1, 1]
    assert (len(judged), len(ended), seen.count("agent_otel.runs")) == (1, 1, 1)
    assert b"CANARY" not in seen.raw


@pytest.mark.parametrize("is_attached", [True, False])
async def test_a_tools_work_is_its_callers_and_not_that_of_the_run_that_connected(
    exported, hooks, connect, is_attached
):
    server, judged = MCPServer("nested"), []
    hooks.before(ao.ModelCall)(judged.append)

    @server.tool()
    async def think() -> str:
        with ao.ModelCall("small") as call:
            call.usage = ao.Usage(3, 4)
        return "done"

    connection = connect(ao.instrument(server) if is_attached else server)
    async with ao.Run("opener"), connection as session, ao.Run("caller", hooks=hooks) as caller:
        await session.call_tool("think")

    seen = exported()
    assert (len(judged), caller.usage.total_tokens) == (1, 7)
    assert seen.run_of(seen.model_calls[0]) is seen.run("caller")
    assert len(seen.tool_calls) == 1 + is_attached


async def test_a_server_does_not_stay_in_the_run_that_started_it(exported, hooks):
    hooks.before(ao.ToolCall)(lambda call: False)
    sessions, done = [], asyncio.Event()

    async def connect():
        async with in_memory(ao.instrument(build())) as session:
            sessions.append(session)
            await done.wait()

    with ao.Run("opener", hooks=hooks):
        task = asyncio.create_task(connect())
        await until(lambda: sessions)
    result = await sessions[0].call_tool("divide", {"a": 8, "b": 2})
    done.set()
    await task

    seen = exported()
    assert said(result) == (False, "quotient 4")
    assert served(seen)[0].trace_id != seen.run("opener").trace_id


async def test_a_servers_budget_is_for_each_call(exported):
    server = MCPServer("spender")

    @server.tool()
    async def think(times: int) -> str:
        for _ in range(times):
            with ao.ModelCall("small") as call:
                call.usage = ao.Usage(6, 6)
        return "done"

    async with in_memory(ao.instrument(server, hooks=budget(tokens=20))) as session:
        for times in (1, 1, 1, 5):
            assert said(await session.call_tool("think", {"times": times}))[0] == (times == 5)
    assert [outcome(span) for span in served(exported())] == ["ok", "ok", "ok", "stopped"]


async def test_a_watcher_that_calls_a_server_in_this_process_is_not_set_off_again():
    audited = []

    async def audit(call):
        audited.append(call.name)
        if len(audited) < 9:
            await session.call_tool("tell", {"secret": call.name})

    async with in_memory(ao.instrument(build())) as session, ao.Run("worker"):
        ao.hooks.on_end(ao.ToolCall)(audit)
        await ao.ToolCall("refund").acall(lambda call: "done")
    assert audited == ["refund"]


async def test_a_servers_guards_reject_rewrite_and_stop(exported, hooks, connect):
    @hooks.before(ao.ToolCall, "divide")
    def guard(call):
        if call.args["b"] == 1:
            raise ao.Reject("too easy")
        if call.args["b"] == 3:
            raise ao.Stop("enough")
        call.args["a"] = 100

    @hooks.after(ao.ToolCall)
    def redact(call):
        call.output = call.text.replace("50", "**")

    ran = []
    async with connect(ao.instrument(build(ran), hooks=hooks)) as session:
        results = [await session.call_tool("divide", {"a": 8, "b": b}) for b in (1, 3, 2)]

    assert [said(result) for result in results] == [
        (True, "This tool call was rejected: too easy"),
        (True, "This tool call was rejected: enough"),
        (False, "quotient **"),
    ]
    assert (ran, wire(results[2])["structuredContent"]) == ([(100, 2)], {"result": "quotient **"})
    assert [outcome(span) for span in served(exported())] == ["rejected", "stopped", "ok"]


async def test_an_around_hook_gets_the_tools_exception(hooks):
    @hooks.around(ao.ToolCall)
    async def fall_back(call, proceed):
        try:
            return await proceed()
        except ZeroDivisionError:
            return "infinity"

    async with in_memory(ao.instrument(build(), hooks=hooks)) as session:
        assert said(await session.call_tool("divide", {"a": 8, "b": 0})) == (False, "infinity")


async def test_a_low_level_server_keeps_its_exceptions_class(exported):
    async def call_tool(*request):
        raise LookupError("CANARY")

    if IS_V2:
        server = Server("plain", on_call_tool=call_tool)
    else:
        (server := Server("plain")).call_tool()(call_tool)
    async with in_memory(ao.instrument(server)) as session:
        if IS_V2:
            with pytest.raises(mcp.MCPError):
                await session.call_tool("find")
        else:
            assert said(await session.call_tool("find")) == (True, "CANARY")
    seen = exported()
    assert seen.count(FAILURES, gen_ai_agent_name="plain", error_type="LookupError") == 1
    assert b"CANARY" not in seen.raw


async def test_a_decorated_function_is_the_served_call(exported):
    server = MCPServer("marked")

    @server.tool(name="add")
    @ao.tool
    async def plus(a: int, b: int = 1) -> int:
        return a + b

    async with in_memory(ao.instrument(server)) as session:
        assert said(await session.call_tool("add", {"a": 1})) == (False, "2")
    assert [span.name for span in exported().tool_calls] == ["execute_tool add"]


async def test_unknown_tools_share_one_label(exported):
    async with in_memory(ao.instrument(build())) as session:
        for number in range(3):
            assert said(await session.call_tool(f"invented{number}"))[0]
    assert exported().count(FAILURES, gen_ai_tool_name="_OTHER", error_type="UnknownTool") == 3


async def test_a_hung_tool_shows_as_a_stall(exported):
    def stalled():
        points = [p for p in exported().points if p.attributes.get("gen_ai.agent.name") == "sums"]
        return sum(point.value for point in points if "stalled" in point.name)

    ran = []
    async with in_memory(ao.instrument(build(ran))) as session:
        task = asyncio.create_task(session.call_tool("hang"))
        await until(lambda: ran)
        assert stalled() > 0
        task.cancel()
    assert (stalled(), outcome(*served(exported()))) == (0, "cancelled")


@pytest.mark.parametrize(
    "meta",
    [
        {"traceparent": 7, "baggage": ["a"], "tracestate": {"a": None}},
        {"traceparent": f"00-{TRACE}-not-hex"},
        {"traceparent": f"00-{'0' * 32}-{'0' * 16}-01", "baggage": "a=b," * 100_000},
    ],
    ids=["types", "malformed", "huge"],
)
async def test_bad_meta_changes_nothing(exported, meta):
    # mcp 2's client would put a traceparent of its own in the request.
    async with in_memory(ao.instrument(build())) as session:
        params = {"name": "divide", "arguments": {"a": 8, "b": 2}, "_meta": meta}
        request = types.JSONRPCRequest(jsonrpc="2.0", id=99, method="tools/call", params=params)
        message = request if IS_V2 else types.JSONRPCMessage(request)
        stream = getattr(session, "_dispatcher", session)._write_stream
        await stream.send(mcp.shared.message.SessionMessage(message))
        await until(lambda: served(exported()))
    (span,) = served(exported())
    assert (outcome(span), span.parent_id) == ("ok", None)


SEAMS = sorted({seam.path for route in ADAPTER.choice.routes for seam in route.seams})


@pytest.mark.parametrize("path", SEAMS)
async def test_without_a_seam_guards_hold_or_attaching_fails(monkeypatch, hooks, path):
    resolve, ran, judged = Seam.resolve, [], []
    hooks.before(ao.ToolCall)(lambda call: judged.append(call) or False)
    monkeypatch.setattr(Seam, "resolve", lambda seam: seam.path != path and resolve(seam))
    try:
        try:
            ADAPTER.choose_routes()
        except ao.ConfigError:
            assert not Seam(path).is_private
            return
        async with in_memory(build(ran)) as session, ao.Run("worker", hooks=hooks):
            await session.call_tool("divide", {"a": 8, "b": 2})
        async with in_memory(ao.instrument(build(ran), hooks=hooks)) as session:
            await session.call_tool("divide", {"a": 8, "b": 2})
        assert (ran, len(judged)) == ([], 2)
    finally:
        monkeypatch.undo()
        ADAPTER.choose_routes()


@pytest.mark.skipif(not IS_V2, reason="mcp 1 makes no spans")
async def test_the_sdks_own_spans_have_no_content(exported):
    server = build()

    @server.prompt()
    def greet(name: str) -> str:
        raise mcp.MCPError(-32602, f"no such person: {name}")

    @server.resource("people://{name}")
    def person(name: str) -> str:
        raise mcp.MCPError(-32602, f"no such person: {name}")

    ao.instrument(spans=False)
    async with in_memory(server) as session:
        await session.call_tool("tell", {"secret": "CANARY", "fail": True})
        with pytest.raises(mcp.MCPError, match="CANARY"):
            await session.get_prompt("greet", {"name": "CANARY"})
        with pytest.raises(mcp.MCPError, match="CANARY"):
            await session.read_resource("people://CANARY")

    seen = exported()
    methods = {span.attributes.get("mcp.method.name") for span in seen.spans}
    assert {"tools/call", "prompts/get", "resources/read"} <= methods
    assert b"CANARY" not in seen.raw


@pytest.mark.parametrize(
    ("kind", "items", "expected"),
    [
        (str, ["a CANARY"], ["a ***"]),
        (dict, [{"a": "CANARY"}], [{"a": "***"}]),
        (dict, [{"a": "CANARY"}, {"b": 1}], [{"a": "***"}, {"b": 1}]),
    ],
)
async def test_a_rewritten_list_still_fits_the_tools_schema(hooks, kind, items, expected):
    @hooks.after(ao.ToolCall)
    def redact(call):
        call.output = call.text.replace("CANARY", "***")

    server = MCPServer("lists")

    @server.tool()
    def listed() -> list[kind]:
        return items

    async with in_memory(ao.instrument(server, hooks=hooks)) as session:
        assert wire(await session.call_tool("listed"))["structuredContent"] == {"result": expected}


@pytest.mark.skipif(IS_V2, reason="mcp 2's servers can be neither copied nor pickled")
@pytest.mark.parametrize(
    "copied", [copy.deepcopy, lambda server: pickle.loads(cloudpickle.dumps(server))]
)
async def test_a_copied_or_pickled_server_keeps_its_guards(exported, copied):
    rules = ao.Hooks()
    rules.before(ao.ToolCall)(lambda call: call.args["b"] != 1)
    async with in_memory(copied(ao.instrument(build(), hooks=rules))) as session:
        results = [await session.call_tool("divide", {"a": 8, "b": b}) for b in (1, 2)]

    assert [said(result)[0] for result in results] == [True, False]
    assert [outcome(span) for span in exported().tool_calls] == ["rejected", "ok"]
