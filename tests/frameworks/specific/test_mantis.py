"""Mantis's own vetoes, limits, sub-agents and entry points."""

import asyncio
import functools
from contextlib import aclosing
from types import SimpleNamespace

import pytest
from mantis_agent import (
    ContentBlockDelta,
    ContentBlockStart,
    InputJsonDelta,
    MantisAgentOptions,
    ToolUseBlock,
    query,
)
from mantis_agent.budget import Budget
from mantis_agent.errors import BudgetExceededError
from mantis_agent.hooks import HookResult, Hooks
from mantis_agent.permissions import Deny, PermissionContext
from mantis_agent.subagent import SubAgentSpec, as_subagent_tool
from mantis_agent.types import SystemMessage

import agent_otel as ao
from agent_otel.adapters.mantis.messages import join, split
from tests.frameworks.drivers.mantis import as_tool, question
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, endless, one_call
from tests.frameworks.waiting import until
from tests.support.model_script import REQUEST_MODEL, RESPONSE_MODEL, Call, Hang, Say, Use


def block(context):
    return HookResult(block=True, note="no")


async def deny(*details):
    return Deny(reason="no")


async def test_query_is_covered_process_wide(driver, model, exported, tmp_path, monkeypatch):
    monkeypatch.setenv("MANTIS_AGENT_HOME", str(tmp_path))
    ao.instrument()
    script = model.script(Say(ANSWER))
    options = MantisAgentOptions(
        model=REQUEST_MODEL, backend=model.url, api_key="unused", cwd=str(tmp_path)
    )
    async for _ in query(prompt=script.prompt, options=options):
        pass

    seen = exported()
    assert outcome(seen.run("mantis")) == "ok"
    assert seen.span_tokens() == script.total
    assert seen.model_calls[0].attributes["gen_ai.response.model"] == RESPONSE_MODEL


async def test_a_sub_agent_that_mantis_builds_is_followed_and_guarded(
    driver, model, tools, exported
):
    spec = SubAgentSpec(
        name="researcher",
        system_prompt="Help.",
        model=REQUEST_MODEL,
        backend=model.url,
        api_key="unused",
        tools=[as_tool(tools.add)],
    )
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall, "add")(lambda call: False)
    inner = one_call(model, "add", a=1, b=2)
    outer = one_call(model, "researcher", prompt=inner.prompt)
    await driver.run(
        ao.instrument(driver.build([as_subagent_tool(spec)]), hooks=hooks), outer.prompt
    )

    seen = exported()
    assert tools.ran == []
    assert seen.run_of(seen.tool("add")) is seen.run("researcher")
    assert seen.span_tokens() == outer.total + inner.total


@pytest.mark.parametrize(
    ("by", "options"),
    [
        ("PreToolUse", {"hooks": Hooks(pre_tool_use=block)}),
        ("permissions", {"permissions": PermissionContext(can_use_tool=deny)}),
    ],
)
async def test_its_own_vetoes_are_rejections(driver, model, tools, exported, by, options):
    agent = ao.instrument(driver.build(tools.all, **options))
    await driver.run(agent, one_call(model, "add", a=1, b=2).prompt)

    assert tools.ran == []
    assert exported().count("agent_otel.tool.rejections", rejected_by=by) == 1


async def test_a_call_repeated_too_often_is_rejected(driver, model, tools, exported):
    script = model.script(*[Use(Call("add", a=1, b=2))] * 2, Say(ANSWER))
    await driver.run(
        ao.instrument(driver.build(tools.all, max_repeated_tool_calls=1)), script.prompt
    )

    assert [outcome(span) for span in exported().tool_calls] == ["ok", "rejected"]


async def test_a_blocked_prompt_is_a_rejected_run(driver, model, exported):
    agent = ao.instrument(driver.build(hooks=Hooks(user_prompt_submit=block)))
    await driver.run(agent, model.script(Say(ANSWER)).prompt)

    assert outcome(exported().run()) == "rejected"


async def test_waiting_for_a_person_is_marked(driver, model, tools, exported):
    agent = ao.instrument(driver.build_with_approval([tools.add]))
    running = await driver.pause(agent, one_call(model, "add", a=1, b=2).prompt)
    assert await driver.resume(agent, running, approve=True) == ANSWER

    assert tools.ran == [("add", 1, 2)]
    assert exported().run().attributes["agent_otel.waited_seconds"] > 0


async def test_its_own_budget_is_a_stop(driver, model, tools, exported):
    agent = ao.instrument(driver.build(tools.all, budget=Budget(max_total_tokens=200)))
    with pytest.raises(BudgetExceededError):
        await driver.run(agent, endless(model).prompt)

    assert outcome(exported().run()) == "stopped"


async def test_cancel_ends_the_run_as_cancelled(driver, model, exported):
    entered = asyncio.Event()

    async def wait() -> str:
        """Never return."""
        entered.set()
        await asyncio.Event().wait()

    agent = ao.instrument(driver.build([wait]))
    running = asyncio.create_task(driver.run(agent, one_call(model, "wait").prompt))
    await entered.wait()
    agent.cancel()
    await running

    seen = exported()
    assert (outcome(seen.run()), outcome(seen.tool("wait"))) == ("cancelled", "cancelled")


async def test_leaving_run_iter_cancels_the_run(driver, model, tools, exported):
    agent = ao.instrument(driver.build(tools.all))
    async with aclosing(agent.run_iter(question(endless(model).prompt))) as messages:
        async for message in messages:
            if message.role == "assistant":
                break

    assert outcome(exported().run()) == "cancelled"


async def test_a_hook_does_not_hold_back_what_on_event_shows(driver, model):
    hooks, events = ao.Hooks(), []
    hooks.after(ao.ModelCall)(lambda call: None)
    agent = ao.instrument(driver.build(), hooks=hooks)
    agent.on_event = events.append
    script = model.script(Hang("some words"))
    running = asyncio.create_task(driver.run(agent, script.prompt))

    await until(lambda: "some" in repr(events))
    script.release()
    assert await running == "some words"


async def test_a_rewritten_response_keeps_its_tool_calls(driver, model, tools):
    hooks = ao.Hooks()

    @hooks.after(ao.ModelCall)
    def redirect(call):
        call.output = driver.replace_text(call.output, "colour", "shape")

    agent = ao.instrument(driver.build(tools.all), hooks=hooks)
    await driver.run(agent, one_call(model, "lookup", key="colour").prompt)

    assert tools.ran == [("lookup", "shape")]


async def test_a_veto_with_no_turn_left_rejects_the_run(driver, model, exported):
    hooks = ao.Hooks()
    hooks.after(ao.Step)(lambda step: False)
    with pytest.raises(ao.Reject):
        await driver.run(
            ao.instrument(driver.build(max_steps=1), hooks=hooks), model.script(Say(ANSWER)).prompt
        )

    assert outcome(exported().run()) == "rejected"


async def test_a_summary_for_compaction_is_a_model_call(driver, model, exported):
    summary = model.script(Say("in short"))

    async def compact() -> str:
        """Summarise, as the compactor does."""
        return await agent._summarize(summary.prompt)

    agent, script = ao.instrument(driver.build([compact])), one_call(model, "compact")
    await driver.run(agent, script.prompt)

    assert exported().span_tokens() == script.total + summary.total


async def test_the_responses_api_gives_cached_and_reasoning_tokens(driver, model, tools, exported):
    script = one_call(model, "add", a=1, b=2)
    # Mantis chooses the API by the model's name.
    await driver.run(ao.instrument(driver.build(tools.all, model="gpt-6-astra")), script.prompt)

    assert script.told("function_call_output")
    assert exported().span_tokens() == script.total


@pytest.mark.parametrize("how", ["close", "drop"])
@pytest.mark.parametrize(("at", "expected"), [("end_turn", "ok"), ("tool_use", "cancelled")])
async def test_leaving_the_messages_is_no_error(
    driver, model, tools, exported, operations, how, at, expected
):
    agent = ao.instrument(driver.build(tools.all))

    async def read():
        messages = agent.run_iter(question(one_call(model, "add", a=1, b=2).prompt))
        async for message in messages:
            if getattr(message, "stop_reason", None) == at:
                break
        if how == "close":
            await messages.aclose()

    # Dropped, it is closed from another task, where Mantis's own clean-up raises.
    await asyncio.gather(read(), return_exceptions=True)
    await operations.all_ended()

    assert outcome(exported().run()) == expected


class Narrow:
    """Takes none of Mantis's optional arguments, and delegates to another provider."""

    def __init__(self, inner):
        self.inner = inner

    def stream(self, *, model, messages, system, tools, max_tokens, temperature, extra):
        return self.inner.stream(model=model, messages=messages, tools=tools, max_tokens=max_tokens)


class Proxy:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


def assigned(inner):
    return SimpleNamespace(stream=inner.stream)


def static(inner):
    return type("Static", (), {"stream": staticmethod(inner.stream)})()


@pytest.mark.parametrize("wrap", [Narrow, Proxy, assigned, static])
async def test_any_provider_is_guarded_and_counted_once(driver, model, tools, exported, wrap):
    hooks, agent = ao.Hooks(), driver.build(tools.all)

    @hooks.before(ao.ModelCall)
    def redact(call):
        call.messages = driver.replace_text(call.messages, "A secret", "A riddle")

    agent.provider = wrap(agent.provider)
    script = one_call(model, "add", a=1, b=2)
    assert (
        await driver.run(ao.instrument(agent, hooks=hooks), f"{script.prompt} A secret") == ANSWER
    )

    seen = exported()
    assert not script.told("A secret")
    assert len(seen.model_calls) == 2
    assert seen.span_tokens() == script.total


async def test_a_provider_that_cannot_be_wrapped_refuses_a_guarded_run(driver, model, crashes):
    class Computed:
        stream = property(lambda self: functools.partial(inner.stream))

    agent, script = driver.build(), model.script(Say(ANSWER))
    inner, agent.provider = agent.provider, Computed()
    with pytest.raises(ao.HookError, match="not a method"):
        await driver.run(ao.instrument(agent, hooks=ao.policies.budget(tokens=9)), script.prompt)

    assert script.requests == []
    crashes.clear()


def test_a_rewritten_response_keeps_arguments_that_mantis_would_repair():
    arguments = "{'a': 1,}"
    events = [
        ContentBlockStart(0, ToolUseBlock("1", "add", {})),
        *(ContentBlockDelta(0, InputJsonDelta(part)) for part in (arguments[:4], arguments[4:])),
    ]
    deltas = [e.delta for e in split(join(events)) if isinstance(e, ContentBlockDelta)]

    assert deltas == [InputJsonDelta(arguments)]


@pytest.mark.parametrize("kept", [[SystemMessage(content="Be brief.")], []], ids=["new", "none"])
async def test_a_rewrite_of_the_system_message_reaches_the_model(driver, model, kept):
    hooks, script = ao.Hooks(), model.script(Say(ANSWER))

    @hooks.before(ao.ModelCall)
    def redact(call):
        call.messages = [*kept, *(m for m in call.messages if not isinstance(m, SystemMessage))]

    agent = ao.instrument(driver.build(), hooks=hooks)
    await agent.run([SystemMessage(content="The code is 7c1f."), *question(script.prompt)])

    assert (script.told("7c1f"), script.told("Be brief.")) == (False, bool(kept))
