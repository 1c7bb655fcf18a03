"""Models and tools are seen through their interfaces, however they are implemented.

These cases use only what the oldest supported release has, and most run without middleware.
"""

import gc
import weakref

import pytest
from opentelemetry import trace
from strands import Agent, tool
from strands.hooks import BeforeModelCallEvent, BeforeToolCallEvent
from strands.models import Model
from strands.types.tools import AgentTool

import agent_otel as ao
from agent_otel.kit import seams
from agent_otel.kit.adapter import adapter_for
from tests.frameworks import billed_agents
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call
from tests.frameworks.waiting import until
from tests.support.model_bills import BY_NAME
from tests.support.model_script import Call, Say, Use

MIDDLEWARE = "strands.middleware"
RESUMING = "strands.hooks:AfterInvocationEvent"
MUTING = "strands.telemetry"
CANARY = "canary7c1f"


@pytest.fixture(autouse=True)
def without(driver):
    adapter, look_up = adapter_for(driver.framework), seams.look_up

    def remove(*prefixes):
        def look_up_others(path):
            return look_up(f"{path}_moved" if path.startswith(prefixes) else path)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(seams, "look_up", look_up_others)
            adapter.choose_routes()

    remove(MIDDLEWARE, RESUMING)
    yield remove
    adapter.choose_routes()


@pytest.fixture
def hooks():
    return ao.Hooks()


@pytest.mark.parametrize("paths", [(MUTING,), (MUTING, MIDDLEWARE)], ids=["middleware", "none"])
async def test_unmuted_spans_hold_no_content_and_repeat_no_tokens(
    driver, model, tools, exported, without, paths
):
    without(*paths)
    script = model.script(
        Use(Call("lookup", key=CANARY), Call("explode", reason=CANARY)), Say(CANARY)
    )
    await driver.run(ao.instrument(driver.build(tools.all)), f"{script.prompt} {CANARY}")

    seen = exported()
    assert {span.scope for span in seen.spans} == {"agent_otel", "strands.telemetry.tracer"}
    assert CANARY.encode() not in seen.raw
    assert seen.span_tokens() == seen.metric_tokens() == script.total
    assert len(seen.traces) == 1


async def test_a_run_never_waits_for_an_export(driver, model, tools, monkeypatch):
    flushes = []
    with monkeypatch.context() as patch:
        patch.setattr(trace.get_tracer_provider(), "force_flush", lambda: flushes.append(None))
        agent = ao.instrument(driver.build(tools.all))
        await driver.run(agent, one_call(model, "add", a=1, b=2).prompt)

    assert flushes == []


async def test_a_rewritten_reply_keeps_its_blocks(driver, model, tools, hooks):
    thought = {"reasoningContent": {"reasoningText": {"text": "hm", "signature": "signed"}}}
    use = {"toolUse": {"toolUseId": "new", "name": "add", "input": {"a": 5, "b": 6}}}
    content = [thought, {"text": "adding"}, use]

    @hooks.after(ao.ModelCall)
    def rewrite(call):
        if not tools.ran:
            call.output = {"role": "assistant", "content": content}

    agent = ao.instrument(driver.build(tools.all), hooks=hooks)
    script = model.script(Say("no tools"), Say(ANSWER))
    result = await agent.invoke_async(script.prompt)

    assert (agent.messages[1]["content"], tools.ran) == (content, [("add", 5, 6)])
    assert result.metrics.accumulated_usage["inputTokens"] == script.total.input


async def test_a_block_that_cannot_be_written_fails_closed(driver, model, hooks):
    picture = {"role": "assistant", "content": [{"image": {}}]}
    hooks.after(ao.ModelCall)(lambda call: setattr(call, "output", picture))
    with pytest.raises(ao.HookError, match="image"):
        await driver.run(ao.instrument(driver.build(), hooks=hooks), model.script(Say("a")).prompt)


async def test_a_last_step_is_rewritten_after_it_was_streamed(driver, model, hooks):
    hooks.after(ao.Step)(lambda step: setattr(step, "output", "withheld"))
    agent = ao.instrument(driver.build(), hooks=hooks)

    assert await driver.run(agent, model.script(Say("a secret")).prompt) == "withheld"
    assert agent.messages[-1]["content"] == [{"text": "withheld"}]


async def test_a_repeated_request_leaves_only_its_last_reply(driver, model, hooks, exported):
    @hooks.around(ao.ModelCall)
    async def twice(call, proceed):
        await proceed()
        return await proceed()

    script = model.script(Say("a draft"), Say(ANSWER))

    assert await driver.run(ao.instrument(driver.build(), hooks=hooks), script.prompt) == ANSWER
    assert exported().metric_tokens() == script.total


async def test_a_veto_becomes_a_new_prompt_in_the_same_run(driver, model, hooks, exported):
    @hooks.after(ao.Step)
    def not_yet(step):
        if step.index == 0:
            raise ao.Reject("check your work")

    script = model.script(Say("a draft"), Say(ANSWER))
    events = ao.instrument(driver.build(), hooks=hooks).stream_async(script.prompt)

    assert [str(event["result"]).strip() async for event in events if "result" in event] == [ANSWER]
    assert script.told("check your work")
    assert [outcome(span) for span in exported().runs] == ["ok"]


@pytest.mark.parametrize("paths", [(), (MIDDLEWARE,)], ids=["middleware", "none"])
async def test_a_request_beside_the_loop_is_a_call_and_no_step(
    driver, model, hooks, exported, without, paths
):
    without(*paths)

    async def ask_aside(event):
        messages = [{"role": "user", "content": [{"text": aside.prompt}]}]
        assert [chunk async for chunk in event.agent.model.stream(messages=messages)]

    steps, aside, script = [], model.script(Say("aside")), model.script(Say(ANSWER))
    hooks.on_end(ao.Step)(steps.append)
    agent = ao.instrument(driver.build(), hooks=hooks)
    agent.hooks.add_callback(BeforeModelCallEvent, ask_aside)
    await driver.run(agent, script.prompt)

    assert len(steps) == 1
    assert exported().metric_tokens() == aside.total + script.total


class Forwarding:
    """Has the methods of what it holds, without being of its class."""

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


@pytest.mark.parametrize("kind", ["subclass", "instance", "forwarding"])
async def test_a_model_of_any_kind_is_one_call(driver, model, exported, kind):
    own = driver.build().model
    if kind == "subclass":

        class Subclass(type(own)):
            def stream(self, *args, **options):
                return super().stream(*args, **options)

        own.__class__ = Subclass
    elif kind == "instance":
        own.stream = own.stream
    else:
        own = Forwarding(own)
        assert not isinstance(own, Model)
    script = model.script(Say(ANSWER))
    await driver.run(ao.instrument(Agent(own, callback_handler=None)), script.prompt)

    assert len(exported().model_calls) == 1
    assert exported().metric_tokens() == script.total


@pytest.mark.parametrize("kind", ["instance", "forwarding"])
async def test_a_tool_that_a_later_callback_selects_is_guarded(driver, model, tools, hooks, kind):
    other = tool(tools.add)
    other.stream = other.stream
    chosen = other if kind == "instance" else Forwarding(other)
    hooks.before(ao.ToolCall, "add")(lambda call: call.args["a"] > 0)
    agent = ao.instrument(driver.build(tools.all), hooks=hooks)
    await driver.run(agent, one_call(model, "add", a=1, b=2).prompt)
    agent.hooks.add_callback(BeforeToolCallEvent, lambda e: setattr(e, "selected_tool", chosen))
    for a in (-1, 3):
        await driver.run(agent, one_call(model, "add", a=a, b=2).prompt)

    assert tools.ran == [("add", 1, 2), ("add", 3, 2)]


class Plain(AgentTool):
    """Yields plain values, of which the last is its result."""

    tool_name, tool_type = "plain", "python"

    @property
    def tool_spec(self):
        return {"name": "plain", "description": "A tool.", "inputSchema": {"json": {}}}

    async def stream(self, tool_use, invocation_state, **options):
        yield "working"
        content = [{"text": "a secret"}]
        yield {"toolUseId": tool_use["toolUseId"], "status": "success", "content": content}


async def test_a_plain_result_is_rewritten_before_it_is_streamed(driver, model, hooks):
    hooks.after(ao.ToolCall)(
        lambda call: setattr(call, "output", call.output.replace("secret", "x"))
    )
    script = one_call(model, "plain")
    events = ao.instrument(driver.build([Plain()]), hooks=hooks).stream_async(script.prompt)
    progress = [e["tool_stream_event"]["data"] async for e in events if "tool_stream_event" in e]

    assert progress == ["working"]
    assert script.told("a x")


def test_a_direct_call_kept_from_before_is_a_guarded_run(driver, tools, hooks, exported):
    agent = driver.build(tools.all)
    add = agent.tool.add
    hooks.before(ao.ToolCall, "add")(lambda call: call.args["a"] > 0)
    ao.instrument(agent, hooks=hooks)

    assert add(a=-1, b=2)["status"] == "error"
    assert add(a=1, b=2)["content"] == [{"text": "the sum is 3"}]
    assert tools.ran == [("add", 1, 2)]
    seen = exported()
    assert [outcome(span) for span in seen.tool_calls] == ["rejected", "ok"]
    assert [outcome(span) for span in seen.runs] == ["ok", "ok"]
    assert seen.runs[1] in seen.ancestors(seen.tool_calls[1])


def test_a_guards_crash_stops_a_direct_call_kept_from_before(driver, tools, hooks, crashes):
    agent = driver.build(tools.all)
    add = agent.tool.add
    hooks.before(ao.ToolCall)(lambda call: call.args["path"])
    ao.instrument(agent, hooks=hooks)

    assert (add(a=1, b=2)["status"], tools.ran) == ("error", [])
    crashes.clear()


@pytest.mark.parametrize("streaming", [False, True])
async def test_bedrocks_cache_lifetimes_are_priced_on_any_botocore(
    driver, model, exported, monkeypatch, streaming
):
    bill = BY_NAME["bedrock-cache-lifetimes"]
    agent = billed_agents.build(driver, bill, monkeypatch)
    agent.model.update_config(streaming=streaming)
    await driver.run(ao.instrument(agent), model.script(Say(ANSWER, extra=bill.extra)).prompt)

    [call] = exported().model_calls
    assert call.attributes["agent_otel.cost_usd"] == pytest.approx(bill.dollars)


async def test_a_tool_class_made_for_one_request_is_guarded_and_not_kept(driver, model, hooks):
    async def serve():
        class Local(Plain):
            def stream(self, *args, **options):
                return super().stream(*args, **options)

        script = one_call(model, "plain")
        await driver.run(driver.build([Local()]), script.prompt)
        assert script.told("a secret")
        return weakref.ref(Local)

    judged = []
    hooks.before(ao.ToolCall)(lambda call: judged.append(call.name))
    ao.instrument(hooks=hooks)
    kind = await serve()

    assert judged == ["plain"]
    await until(lambda: (gc.collect(), kind())[1] is None)
