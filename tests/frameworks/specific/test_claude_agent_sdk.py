"""Prompts, clients, and the ways in which Claude Code ends."""

import asyncio
import os
import signal

import pytest
from claude_agent_sdk import (
    ClaudeSDKClient,
    CLIConnectionError,
    PermissionResultAllow,
    ProcessError,
    StreamEvent,
    tool,
)

import agent_otel as ao
from tests.frameworks.drivers.claude_helpers import (
    SDK_TRANSPORT,
    answer,
    ask_helper,
    configured_hook,
    with_helper,
)
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call, workload
from tests.frameworks.waiting import until
from tests.support.model_script import Call, Hang, Say, Use


@pytest.fixture
def hooks():
    return ao.Hooks()


async def test_each_prompt_to_a_client_is_a_run_of_one_session(driver, model, tools, exported):
    scripts = [workload(model), workload(model)]
    async with ao.instrument(ClaudeSDKClient(driver.build(tools.all))) as client:
        for script in scripts:
            assert await answer(client, script.prompt) == ANSWER

    seen = exported()
    assert len(seen.runs) == len(seen.traces) == 2
    assert len({span.attributes["gen_ai.conversation.id"] for span in seen.runs}) == 1
    assert seen.span_tokens() == driver.visible_tokens(*scripts)


async def test_a_client_does_not_keep_the_run_that_connected_it(
    driver, model, tools, hooks, exported
):
    hooks.before(ao.ToolCall)(lambda call: False)
    client = ClaudeSDKClient(ao.instrument(driver.build(tools.all)))
    with ao.Run("start-up", hooks=hooks):
        await client.connect()
        await answer(client, one_call(model, "add", a=1, b=0).prompt)
    await answer(client, one_call(model, "add", a=2, b=0).prompt)
    await client.disconnect()

    assert tools.ran == [("add", 2, 0)]
    assert len(exported().traces) == 2


async def test_a_callback_does_not_keep_the_run_that_connected_its_client(
    driver, model, tools, hooks
):
    hooks.before(ao.ToolCall)(lambda call: False)
    audit = ao.tool(tools.lookup)

    async def allow(*_):
        await audit("policy")
        return PermissionResultAllow()

    options = driver.build(tools.all, allowed_tools=[], can_use_tool=allow)
    client = ClaudeSDKClient(ao.instrument(options))
    with ao.Run("start-up", hooks=hooks):
        await client.connect()
    await answer(client, one_call(model, "add", a=2, b=0).prompt)
    await client.disconnect()

    assert tools.ran == [("lookup", "policy"), ("add", 2, 0)]


async def test_a_prompt_that_waits_for_its_turn_is_a_run_of_its_own(driver, model, exported):
    first, second = model.script(Hang("one")), model.script(Say("two"))
    async with ClaudeSDKClient(ao.instrument(driver.build())) as client:
        await client.query(first.prompt)
        await until(first.hanging.is_set)
        await client.query(second.prompt)
        first.release()
        assert [await answer(client), await answer(client)] == ["one", "two"]

    seen = exported()
    assert len(seen.runs) == len(seen.traces) == 2


async def test_a_connected_client_is_refused(driver):
    async with ClaudeSDKClient(driver.build()) as client:
        with pytest.raises(ao.ConfigError, match="already connected"):
            ao.instrument(client)


async def test_a_client_can_go_on_after_a_stop(driver, model, tools, exported):
    options = ao.instrument(driver.build(tools.all), hooks=ao.policies.budget(steps=1))
    async with ClaudeSDKClient(options) as client:
        with pytest.raises(ao.Stop):
            await answer(client, model.script(Use(Call("add", a=1, b=2))).prompt)
        assert await answer(client, model.script(Say(ANSWER)).prompt) == ANSWER

    assert [outcome(span) for span in exported().runs] == ["stopped", "ok"]


async def test_an_interrupt_cancels_the_run(driver, model, exported):
    script = model.script(Hang())
    async with ClaudeSDKClient(ao.instrument(driver.build())) as client:
        await client.query(script.prompt)
        await until(script.hanging.is_set)
        await client.interrupt()
        await answer(client)

    seen = exported()
    assert [outcome(span) for span in (seen.run(), seen.model_calls[0])] == ["cancelled"] * 2
    assert seen.count("agent_otel.runs") == 1


async def test_an_answer_left_at_its_first_event_is_cancelled(driver, model, exported, monkeypatch):
    read_messages = SDK_TRANSPORT.read_messages

    async def up_to_the_first_event(transport):
        async for frame in read_messages(transport):
            yield frame
            if frame["type"] == "stream_event":
                await asyncio.Event().wait()

    monkeypatch.setattr(SDK_TRANSPORT, "read_messages", up_to_the_first_event)
    options = ao.instrument(driver.build(include_partial_messages=True))
    async with ClaudeSDKClient(options) as client:
        await client.query(model.script(Say(ANSWER)).prompt)
        await anext(m async for m in client.receive_messages() if isinstance(m, StreamEvent))

    assert [outcome(span) for span in exported().model_calls] == ["cancelled"]


async def test_structured_output_is_the_last_step(driver, model, exported):
    schema = {"type": "object", "properties": {"total": {"type": "integer"}}}
    script = model.script(*(Use(Call("StructuredOutput", total=total)) for total in ("many", 3)))
    options = driver.build(output_format={"type": "json_schema", "schema": schema})
    ao.instrument(options, hooks=ao.policies.budget(steps=2))
    assert (await driver.messages(options, script.prompt))[-1].structured_output == {"total": 3}

    seen = exported()
    assert [outcome(span) for span in seen.model_calls] == ["ok", "ok"]
    assert [outcome(span) for span in seen.tool_calls] == ["error", "ok"]


async def test_an_interrupted_tool_is_not_also_a_failure(driver, model, exported):
    started = driver.folder / "started"
    script = one_call(model, "Bash", command=f"touch {started}; tail -f {started}")
    async with ClaudeSDKClient(ao.instrument(driver.build(built_in=["Bash"]))) as client:
        await client.query(script.prompt)
        await until(started.exists)
        await client.interrupt()
        await answer(client)

    assert [outcome(span) for span in exported().tool_calls] == ["cancelled"]


async def test_a_result_does_not_pass_its_guard_while_the_client_closes(driver, model, hooks):
    hooks.after(ao.ToolCall)(lambda call: call.output.update(stdout="redacted"))
    started = driver.folder / "started"
    script = one_call(model, "Bash", command=f"touch {started}; sleep 2; echo $((6 * 7))secrets")
    options = ao.instrument(driver.build(built_in=["Bash"]), hooks=hooks)
    async with ClaudeSDKClient(options) as client:
        await client.query(script.prompt)
        await until(started.exists)
    assert not script.told("42secrets")


async def test_a_prompt_sent_in_mid_run_meets_the_same_guards(driver, model, hooks):
    hooks.before(ao.Run)(lambda run: "forbidden" not in run.input)
    script = model.script(Hang(ANSWER), Say(ANSWER))
    async with ClaudeSDKClient(ao.instrument(driver.build(), hooks=hooks)) as client:
        await client.query(script.prompt)
        with pytest.raises(ao.Reject):
            await client.query("something forbidden")
        script.release()
        assert [await answer(client), await answer(client, "Again.")] == [ANSWER] * 2
    assert not script.told("forbidden")


async def test_the_refusal_of_a_streamed_prompt_is_raised(driver, model, hooks):
    hooks.before(ao.Run)(lambda run: False)
    script = model.script(Say(ANSWER))

    async def prompts():
        yield {"type": "user", "message": {"role": "user", "content": script.prompt}}

    with pytest.raises(ao.Reject):
        await driver.messages(ao.instrument(driver.build(), hooks=hooks), prompts())
    assert script.requests == []


@pytest.mark.parametrize("asked_for", [False, True])
async def test_the_user_gets_the_same_messages(driver, model, tools, asked_for):
    async def kinds(attach):
        inner = one_call(model, "add", a=1, b=2)
        outer = model.script(Use(ask_helper(inner)), Use(Call("add", a=3, b=4)), Say(ANSWER))
        options = with_helper(driver, tools.all, **configured_hook("PreToolUse"))
        options.include_partial_messages = options.include_hook_events = asked_for
        messages = await driver.messages(attach(options), outer.prompt)
        return sorted((type(each).__name__, getattr(each, "subtype", "")) for each in messages)

    budget = ao.policies.budget(cost=100)
    assert await kinds(lambda o: ao.instrument(o, hooks=budget)) == await kinds(lambda o: o)


async def test_results_that_each_fit_the_buffer_still_do_together(driver, model):
    @tool("page", "Fetch a page.", {})
    async def page(args):
        return {"content": [{"type": "text", "text": "word " * 3000}]}

    script = model.script(Use(*[Call("page")] * 5), Say(ANSWER))
    options = ao.instrument(driver.build([page], max_buffer_size=50_000))
    assert await driver.run(options, script.prompt) == ANSWER


async def test_a_process_that_dies_fails_the_run(driver, model, exported):
    script = model.script(Hang())
    async with ClaudeSDKClient(ao.instrument(driver.build())) as client:
        reading = asyncio.create_task(answer(client, script.prompt))
        await until(script.hanging.is_set)
        os.kill((await client.get_server_info())["pid"], signal.SIGKILL)
        with pytest.raises(ProcessError):
            await reading
    assert exported().run().attributes["error.type"].endswith("ProcessError")


async def test_a_process_that_never_starts_fails_a_run(driver, exported):
    with pytest.raises(CLIConnectionError):
        await driver.run(ao.instrument(driver.build(cli_path=driver.folder / "missing")), "hello")
    assert outcome(exported().run()) == "error"
