"""A client's calls, to a server that we have not attached to."""

import asyncio
import json
import threading

import mcp
import pytest
from mcp import types
from opentelemetry import baggage, context

import agent_otel as ao
from tests.frameworks.exported import outcome
from tests.frameworks.waiting import until
from tests.support.mcp_server import MCPServer, build
from tests.support.mcp_sessions import IS_V2, in_memory, said, wire

FAILURES, TIMED = "agent_otel.tool.failures", "gen_ai.execute_tool.duration"
only_v2 = pytest.mark.skipif(not IS_V2, reason="mcp 1 has no Client")


@pytest.fixture
def hooks():
    return ao.Hooks()


@pytest.fixture
def judged(hooks):
    calls = []
    hooks.before(ao.ToolCall)(lambda call: calls.append((call.name, dict(call.args))))
    return calls


async def test_a_call_in_a_run_is_one_tool_call_and_an_error_result_is_a_failure(exported):
    async with in_memory(build()) as session:
        await session.call_tool("divide", {"a": 1, "b": 1})
        assert [span for span in exported().spans if span.scope == "agent_otel"] == []
        exported.forget()
        with ao.Run("worker"):
            good = await session.call_tool("divide", {"a": 8, "b": 2})
            bad = await session.call_tool(name="tell", arguments={"secret": "CANARY", "fail": True})

    assert type(good) is type(bad) is types.CallToolResult
    assert (said(good), said(bad)[0]) == ((False, "quotient 4"), True)
    seen = exported()
    assert [span.name for span in seen.spans] == [
        "invoke_agent worker",
        "execute_tool divide",
        "execute_tool tell",
    ]
    assert seen.tool("divide").attributes["gen_ai.tool.type"] == "extension"
    assert seen.tool("divide").attributes["mcp.method.name"] == "tools/call"
    assert seen.tool("tell").attributes["error.type"] == "tool_error"
    assert seen.count(FAILURES) == seen.count(FAILURES, gen_ai_agent_name="worker") == 1
    assert b"CANARY" not in seen.raw


async def test_an_instrumented_session_has_its_hooks_anywhere(exported, hooks):
    @hooks.before(ao.ToolCall)
    def guard(call):
        if call.args["b"] == 1:
            raise ao.Reject("too easy")
        call.args["a"] = 100

    ran, arguments = [], {"a": 8, "b": 2}
    async with in_memory(build(ran)) as session:
        assert ao.instrument(session, hooks=hooks) is session
        assert said(await session.call_tool("divide", arguments)) == (False, "quotient 50")
        refused = await session.call_tool("divide", {"a": 8, "b": 1})
        ao.uninstrument(session)
        await session.call_tool("divide", {"a": 3, "b": 1})

    assert said(refused) == (True, "This tool call was rejected: too easy")
    assert (ran, arguments) == ([(100, 2), (3, 1)], {"a": 8, "b": 2})
    ours = [span for span in exported().tool_calls if span.scope == "agent_otel"]
    assert [outcome(span) for span in ours] == ["ok", "rejected"]


async def test_a_rewritten_result_keeps_nothing_of_the_old_one(hooks):
    @hooks.after(ao.ToolCall)
    def redact(call):
        call.output = call.text.replace("CANARY", "***")

    async with in_memory(build()) as session, ao.Run("worker", hooks=hooks):
        result = await session.call_tool("tell", {"secret": "a CANARY"})
    assert said(result) == (False, "a ***")
    assert wire(result)["structuredContent"] == {"result": "a ***"}


async def test_an_around_hook_retries_an_error_result(exported, hooks):
    @hooks.around(ao.ToolCall)
    async def retry(call, proceed):
        if said(await proceed())[0]:
            call.args["b"] = 4
            return await proceed()
        return None

    async with in_memory(build()) as session, ao.Run("worker", hooks=hooks):
        assert said(await session.call_tool("divide", {"a": 8, "b": 0})) == (False, "quotient 2")
    assert outcome(exported().tool("divide")) == "ok"


async def test_a_stop_is_raised(hooks):
    hooks.before(ao.ToolCall)(lambda call: ao.Stop("enough"))
    ran = []
    async with in_memory(build(ran)) as session:
        with pytest.raises(ao.Stop), ao.Run("worker", hooks=hooks):
            await session.call_tool("divide", {"a": 8, "b": 2})
    assert ran == []


async def test_a_bare_request_is_guarded_too(hooks):
    hooks.before(ao.ToolCall)(lambda call: call.args.update(a=100))
    params = types.CallToolRequestParams(name="divide", arguments={"a": 8, "b": 2})
    request = types.CallToolRequest(params=params)
    async with in_memory(build()) as session, ao.Run("worker", hooks=hooks):
        sent = request if IS_V2 else types.ClientRequest(request)
        assert said(await session.send_request(sent, types.CallToolResult))[1] == "quotient 50"
    assert params.arguments == {"a": 8, "b": 2}


async def test_another_librarys_later_wrapper_is_still_called(monkeypatch):
    base = mcp.ClientSession if IS_V2 else mcp.shared.session.BaseSession
    original, sent = base.send_request, []

    def send_request(*args, **kwargs):
        sent.append(args)
        return original(*args, **kwargs)

    monkeypatch.setattr(base, "send_request", send_request)
    async with in_memory(build()):
        assert len(sent) == 1


async def test_the_trace_is_sent_beside_the_users_own_meta(exported):
    own = {"tenant": "acme"}
    token = context.attach(baggage.set_baggage("plan", "gold"))
    async with in_memory(build()) as session, ao.Run("worker"):
        sent = json.loads(said(await session.call_tool("meta", meta=own))[1])
    context.detach(token)

    span = exported().tool("meta")
    assert sent["traceparent"].split("-")[1:3] == [span.trace_id, span.span_id]
    assert (sent["tenant"], sent["baggage"], own) == ("acme", "plan=gold", {"tenant": "acme"})


@pytest.mark.parametrize("name", ["divide", "sums__divide"])
async def test_it_joins_the_running_call_that_it_is(exported, hooks, judged, name):
    async def body(call):
        return said(await session.call_tool("divide", {"a": 8, "b": 0}))[1]

    after = []
    hooks.after(ao.ToolCall)(after.append)
    async with in_memory(build()) as session, ao.Run("worker", hooks=hooks):
        await ao.ToolCall(name, {"a": 8, "b": 0, "unset": None}).acall(body)

    seen = exported()
    assert (len(judged), len(after), seen.count(FAILURES), seen.count(TIMED)) == (1, 1, 1, 1)
    assert [(span.name, outcome(span)) for span in seen.tool_calls] == [
        (f"execute_tool {name}", "error")
    ]
    assert seen.tool(name).attributes["mcp.method.name"] == "tools/call"


@pytest.mark.parametrize(
    ("name", "calls"), [("shop_get_http_status", 1), ("widget_http_status", 2)]
)
async def test_a_framework_may_respell_the_name(exported, name, calls):
    server = MCPServer("shop")
    server.tool("getHTTPStatus")(lambda: "up")
    async with in_memory(server) as session, ao.Run("worker"), ao.ToolCall(name):
        assert said(await session.call_tool("getHTTPStatus")) == (False, "up")
    assert exported().count(TIMED) == calls


async def test_other_arguments_are_another_call(exported, hooks, judged):
    async with in_memory(build()) as session, ao.Run("worker", hooks=hooks):
        with ao.ToolCall("divide", {"a": 8, "b": 2}):
            await session.call_tool("divide", {"a": 9, "b": 2})
    assert [args["a"] for _, args in judged] == [8, 9]
    assert len(exported().tool_calls) == 2


@pytest.mark.parametrize("given_to", ["run", "session", "block"])
async def test_a_guard_that_missed_the_outer_call_judges_the_joined_one(exported, hooks, given_to):
    hooks.before(ao.ToolCall, "divide" if given_to == "run" else "*")(lambda call: False)
    ran, arguments = [], {"a": 8, "b": 2}
    async with in_memory(build(ran)) as session:
        ao.instrument(session, hooks=hooks if given_to == "session" else None)
        run = ao.Run("worker", hooks=hooks if given_to == "run" else None)
        async with run, ao.ToolCall("sums_divide", arguments):
            with ao.using(hooks=hooks if given_to == "block" else None):
                assert said(await session.call_tool("divide", arguments))[0]

    seen = exported()
    assert (ran, [outcome(span) for span in seen.tool_calls]) == ([], ["rejected"])
    assert (seen.count("agent_otel.tool.rejections"), seen.count(FAILURES)) == (1, 0)


async def test_a_proxy_does_not_skip_the_guards_of_its_own_session(hooks):
    hooks.before(ao.ToolCall)(lambda call: False)
    proxy, ran = MCPServer("proxy"), []

    @proxy.tool()
    async def divide(a: int, b: int) -> str:
        return said(await upstream.call_tool("divide", {"a": a, "b": b}))[1]

    async with in_memory(build(ran)) as upstream, in_memory(proxy) as session, ao.Run("worker"):
        ao.instrument(upstream, hooks=hooks)
        assert "rejected" in said(await session.call_tool("divide", {"a": 8, "b": 2}))[1]
    assert ran == []


async def test_a_hooks_own_call_counts_and_does_not_set_it_off(exported, hooks):
    asked = []

    @hooks.before(ao.ToolCall)
    async def rehearse(call):
        asked.append(call)
        await session.call_tool(call.name, call.args)

    async with in_memory(build()) as session, ao.Run("worker", hooks=hooks):
        await session.call_tool("divide", {"a": 8, "b": 2})
    assert (len(asked), len(exported().tool_calls)) == (1, 2)


async def test_the_join_holds_for_a_session_on_another_threads_loop(exported, hooks, judged):
    loop, sessions, done = asyncio.new_event_loop(), [], threading.Event()

    async def serve():
        async with in_memory(build()) as session:
            sessions.append(session)
            await until(done.is_set)

    thread = threading.Thread(target=loop.run_until_complete, args=[serve()])
    thread.start()
    try:
        await until(lambda: sessions)
        with ao.Run("worker", hooks=hooks), ao.ToolCall("meta"):
            future = asyncio.run_coroutine_threadsafe(sessions[0].call_tool("meta"), loop)
            sent = json.loads(said(future.result(60))[1])
    finally:
        done.set()
        thread.join()
        loop.close()
    assert exported().tool("meta").span_id in sent["traceparent"]
    assert len(judged) == 1


async def test_a_cancelled_call_is_no_failure(exported):
    ran = []
    async with in_memory(build(ran)) as session, ao.Run("worker"):
        task = asyncio.create_task(session.call_tool("hang"))
        await until(lambda: ran)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert (outcome(exported().tool("hang")), exported().count(FAILURES)) == ("cancelled", 0)


@only_v2
async def test_a_clients_hooks_reach_its_session(exported, hooks, judged):
    async with ao.instrument(mcp.Client(build()), hooks=hooks) as client:
        await client.call_tool("divide", {"a": 8, "b": 2})
        await client.session.call_tool("divide", {"a": 9, "b": 2})
    assert [args["a"] for _, args in judged] == [8, 9]
    assert [span.scope for span in exported().tool_calls] == ["agent_otel"] * 2


@only_v2
async def test_a_call_that_asks_for_input_is_one_call_and_no_failure(exported, hooks, judged):
    async def call_tool(request, params):
        if params.request_state is None:
            return types.InputRequiredResult(request_state="asked")
        return types.CallToolResult(content=[types.TextContent(type="text", text="done")])

    server = ao.instrument(mcp.server.Server("slow", on_call_tool=call_tool))
    client = mcp.Client(server, validate_tool_results=False)
    async with client, ao.Run("worker", hooks=hooks):
        assert said(await client.call_tool("ask")) == (False, "done")
    assert [outcome(span) for span in exported().tool_calls] == ["ok", "paused", "ok"]
    assert len(judged) == 1
