import asyncio

import pytest
from claude_agent_sdk import ClaudeSDKClient, CLIConnectionError, HookMatcher, ProcessError, query

import agent_otel as ao
from tests.frameworks.drivers.claude_code import ScriptedClaudeCode
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call, workload
from tests.frameworks.waiting import until
from tests.support.model_script import Call, Hang, Say, Use


@pytest.fixture
def hooks():
    return ao.Hooks()


def client_of(driver, options):
    return ClaudeSDKClient(options, driver.transport(options))


async def answer(client):
    return [message async for message in client.receive_response()][-1].result


async def test_each_prompt_to_a_client_is_a_run_of_one_session(driver, model, tools, exported):
    scripts = [workload(model), workload(model)]
    async with ao.instrument(client_of(driver, driver.build(tools.all))) as client:
        for script in scripts:
            await client.query(script.prompt)
            assert await answer(client) == ANSWER

    seen = exported()
    assert len(seen.runs) == len(seen.traces) == 2
    assert {span.attributes["gen_ai.conversation.id"] for span in seen.runs} == set(driver.sessions)
    assert seen.span_tokens() == driver.visible_tokens(*scripts)


async def test_a_connected_client_is_refused(driver):
    async with client_of(driver, driver.build()) as client:
        with pytest.raises(ao.ConfigError, match="already connected"):
            ao.instrument(client)


async def test_a_client_keeps_the_guards_of_its_options(driver, model, tools, hooks):
    hooks.before(ao.ToolCall)(lambda call: False)
    options = ao.instrument(driver.build(tools.all), hooks=hooks)
    async with ao.instrument(client_of(driver, options)) as client:
        await client.query(one_call(model, "add", a=1, b=2).prompt)
        assert await answer(client) == ANSWER
    assert tools.ran == []


async def test_a_client_can_go_on_after_a_stop(driver, model, tools, exported):
    options = ao.instrument(driver.build(tools.all), hooks=ao.policies.budget(steps=1))
    async with client_of(driver, options) as client:
        await client.query(model.script(Use(Call("add", a=1, b=2))).prompt)
        with pytest.raises(ao.Stop):
            await answer(client)
        await client.query(model.script(Say(ANSWER)).prompt)
        assert await answer(client) == ANSWER

    assert [outcome(span) for span in exported().runs] == ["stopped", "ok"]


async def test_an_interrupt_cancels_the_run(driver, model, exported):
    script = model.script(Hang())
    async with client_of(driver, ao.instrument(driver.build())) as client:
        await client.query(script.prompt)
        await until(script.hanging.is_set)
        await client.interrupt()
        await answer(client)

    seen = exported()
    assert [outcome(span) for span in seen.runs + seen.model_calls] == ["cancelled"] * 2


async def test_a_prompt_sent_in_mid_run_meets_the_same_guards(driver, model, hooks):
    hooks.before(ao.Run)(lambda run: "forbidden" not in run.input)
    script, options = model.script(Hang(ANSWER)), ao.instrument(driver.build(), hooks=hooks)
    transport = driver.transport(options)
    async with ClaudeSDKClient(options, transport) as client:
        await client.query(script.prompt)
        with pytest.raises(ao.Reject):
            await client.query("something forbidden")
        script.release()
        assert await answer(client) == ANSWER
    assert transport.prompts == [script.prompt]


@pytest.mark.parametrize("partial", [False, True])
async def test_output_tokens_are_right_when_messages_carry_a_placeholder(
    driver, model, tools, exported, partial
):
    class Early(ScriptedClaudeCode):
        def usage_in_messages(self, usage):
            return {**usage, "output_tokens": 1}

    driver.transport_class, script = Early, workload(model)
    options = driver.build(tools.all, include_partial_messages=partial)
    await driver.run(ao.instrument(options), script.prompt)

    seen = exported()
    assert seen.span_tokens() == seen.metric_tokens() == driver.visible_tokens(script)
    each = [seen.span_tokens([span]).output for span in seen.model_calls]
    assert (each == [tokens.output for tokens in script.served]) == partial


async def test_a_built_in_sub_agent_nests_and_is_guarded(driver, model, tools, hooks, exported):
    hooks.before(ao.ToolCall, "add", agent="helper")(lambda call: False)
    inner = one_call(model, "add", a=1, b=2)
    outer = one_call(model, "Agent", subagent_type="helper", prompt=inner.prompt)
    assert await driver.run(ao.instrument(driver.build(tools.all), hooks=hooks), outer.prompt)

    seen = exported()
    assert tools.ran == []
    assert seen.ancestors(seen.run("helper"))[0] is seen.tool("Agent")
    assert seen.run_of(seen.tool("add")) is seen.run("helper")
    assert [outcome(span) for span in seen.runs] == ["ok", "ok"]
    assert seen.span_tokens() == driver.visible_tokens(outer, inner)


async def test_a_built_in_tools_result_can_be_edited(driver, model, hooks):
    hooks.after(ao.ToolCall)(lambda call: call.output.update(stdout="redacted"))
    script = one_call(model, "Bash", command="env")
    await driver.run(ao.instrument(driver.build(), hooks=hooks), script.prompt)
    assert script.told("redacted")
    assert not script.told("ran env")


async def test_a_result_that_claude_code_would_ignore_ends_the_run(driver, model, hooks):
    hooks.after(ao.ToolCall)(lambda call: setattr(call, "output", "redacted"))
    script = one_call(model, "Bash", command="env")
    with pytest.raises(ao.HookError, match="shape"):
        await driver.run(ao.instrument(driver.build(), hooks=hooks), script.prompt)
    assert not script.told("ran env")


async def test_a_denial_by_the_users_own_hook_is_a_rejection(driver, model, tools, exported):
    async def deny(event, call_id, context):
        return {
            "hookSpecificOutput": {"permissionDecision": "deny", "permissionDecisionReason": "no"}
        }

    options = driver.build(tools.all, hooks={"PreToolUse": [HookMatcher(hooks=[deny])]})
    await driver.run(ao.instrument(options), one_call(model, "add", a=1, b=2).prompt)

    assert exported().count("agent_otel.tool.rejections", rejected_by="permissions") == 1
    assert [len(matchers) for matchers in options.hooks.values()] == [1]


async def test_we_never_grant_permission(driver, model, tools, hooks):
    replies = []

    class Recording(ScriptedClaudeCode):
        async def write(self, data):
            replies.append(data)
            await super().write(data)

    driver.transport_class = Recording
    hooks.before(ao.ToolCall)(lambda call: call.args.update(b=40))
    options = ao.instrument(driver.build(tools.all), hooks=hooks)
    await driver.run(options, one_call(model, "add", a=1, b=2).prompt)

    assert tools.ran == [("add", 1, 40)]
    assert [reply for reply in replies if "permissionDecision" in reply] == []


async def test_a_process_that_dies_fails_the_run(driver, model, exported):
    script, options = model.script(Hang()), ao.instrument(driver.build())
    transport = driver.transport(options)

    async def read():
        return [m async for m in query(prompt=script.prompt, options=options, transport=transport)]

    reading = asyncio.create_task(read())
    await until(script.hanging.is_set)
    transport.crash(ProcessError("killed", exit_code=137))
    with pytest.raises(ProcessError):
        await reading
    assert exported().run().attributes["error.type"].endswith("ProcessError")


async def test_a_process_that_never_starts_fails_a_run(driver, exported):
    class Missing(ScriptedClaudeCode):
        async def connect(self):
            raise CLIConnectionError("not installed")

    driver.transport_class = Missing
    with pytest.raises(CLIConnectionError):
        await driver.run(ao.instrument(driver.build()), "hello")
    assert outcome(exported().run()) == "error"


async def test_a_message_that_we_misread_does_not_end_the_run(driver, model, crashes, exported):
    class Odd(ScriptedClaudeCode):
        async def _play(self):
            self._send("stream_event", uuid="", event={"type": "message_start", "message": 7})
            await super()._play()

    driver.transport_class = Odd
    script = model.script(Say(ANSWER))
    assert await driver.run(ao.instrument(driver.build()), script.prompt) == ANSWER

    assert outcome(exported().run()) == "ok"
    assert [name for name, _ in crashes] == ["claude_agent_sdk adapter"]
    crashes.clear()


async def test_a_tool_call_that_is_announced_twice_is_not_left_open(driver, model, tools):
    class Repeating(ScriptedClaudeCode):
        async def _hook(self, event, **fields):
            if event == "PreToolUse":
                await super()._hook(event, **fields)
            return await super()._hook(event, **fields)

    hooks, heard = ao.Hooks(), []
    hooks.on_end(ao.ToolCall)(lambda call: heard.append(call.outcome))
    driver.transport_class = Repeating
    options = ao.instrument(driver.build(tools.all), hooks=hooks)
    await driver.run(options, one_call(model, "add", a=1, b=2).prompt)

    assert heard == ["abandoned", "ok"]


async def test_an_interrupted_tool_is_not_also_a_failure(driver, model, tools, exported):
    class Interrupted(ScriptedClaudeCode):
        async def _hook(self, event, **fields):
            return await super()._hook(event, is_interrupt=True, **fields)

    driver.transport_class = Interrupted
    script = one_call(model, "explode", reason="interrupted")
    await driver.run(ao.instrument(driver.build(tools.all)), script.prompt)

    assert [outcome(span) for span in exported().tool_calls] == ["cancelled"]
