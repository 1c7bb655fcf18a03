import asyncio
import inspect
import subprocess
import sys
from unittest.mock import Mock

import agents
import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    ModelSettings,
    Runner,
    ShellTool,
    ToolGuardrailFunctionOutput,
    function_tool,
    input_guardrail,
    tool_input_guardrail,
)
from agents.testing import ModelStep, ScriptedModel, assistant_message
from openai.types.responses import ResponseCustomToolCall

import agent_otel as ao
from agent_otel.adapters.openai_agents import ADAPTER
from agent_otel.kit.seams import Choice
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, endless, one_call, workload
from tests.support.model_script import Call, Hang, Say, Use


@pytest.fixture
def hooks():
    return ao.Hooks()


def test_chat_completions_are_counted_too(driver, model, tools, exported, run_agent):
    driver.model_class = agents.OpenAIChatCompletionsModel
    script = workload(model)
    agent = driver.build(tools.all, model_settings=ModelSettings(include_usage=True))
    assert run_agent(ao.instrument(agent), script.prompt) == ANSWER

    seen = exported()
    assert seen.span_tokens() == seen.metric_tokens() == script.total
    assert {span.attributes["gen_ai.provider.name"] for span in seen.model_calls} == {"openai"}
    assert b"__fake_id__" not in seen.raw


async def test_a_model_that_reports_no_usage_shows_none(driver, exported):
    agent = Agent("worker", model=ScriptedModel([ModelStep(output=[assistant_message(ANSWER)])]))
    assert await driver.run(ao.instrument(agent), "hello") == ANSWER

    [call] = exported().model_calls
    assert [key for key in call.attributes if key.startswith("gen_ai.usage")] == []


def test_a_model_that_calls_its_base_class_counts_once(driver, model, exported, run_agent):
    class Subclass(agents.OpenAIResponsesModel):
        async def get_response(self, *args, **kwargs):
            return await super().get_response(*args, **kwargs)

        async def stream_response(self, *args, **kwargs):
            async for event in super().stream_response(*args, **kwargs):
                yield event

    for driver.model_class in (agents.OpenAIResponsesModel, Subclass):
        run_agent(ao.instrument(driver.build()), model.script(Say(ANSWER)).prompt)
    assert len(exported().model_calls) == 2


def test_a_model_timeout_is_an_error(driver, model, exported, run_agent):
    agent = ao.instrument(driver.build(model_settings=ModelSettings(timeout=0.2)))
    with pytest.raises(agents.ModelTimeoutError):
        run_agent(agent, model.script(Hang()).prompt)

    assert [outcome(span) for span in exported().model_calls] == ["error"]


@pytest.mark.parametrize("explain", [None, lambda context, error: "too slow"])
async def test_a_tool_timeout_is_a_failure(driver, model, exported, explain):
    @function_tool(timeout=0.05, timeout_error_function=explain)
    async def wait() -> str:
        await asyncio.Event().wait()

    agent = ao.instrument(driver.build([wait]))
    assert await driver.run(agent, one_call(model, "wait").prompt) == ANSWER
    assert exported().tool("wait").attributes["error.type"].endswith("ToolTimeoutError")


async def test_a_rewrite_reaches_a_tool_whose_approval_depends_on_its_arguments(
    driver, model, tools, hooks
):
    async def never(context, args, call_id):
        return False

    hooks.before(ao.ToolCall)(lambda call: call.args.update(b=40))
    agent = driver.build([function_tool(tools.add, needs_approval=never)])
    await driver.run(ao.instrument(agent, hooks=hooks), one_call(model, "add", a=1, b=2).prompt)
    assert tools.ran == [("add", 1, 40)]


def shell_agent(executor, **options):
    call = {"type": "shell_call", "id": "1", "call_id": "c1", "status": "completed"}
    call["action"] = {"commands": ["ls"]}
    steps = [ModelStep(output=[call]), ModelStep(output=[assistant_message(ANSWER)])]
    tool = ShellTool(executor=executor, **options)
    return Agent("worker", model=ScriptedModel(steps), tools=[tool])


async def test_a_guard_holds_for_the_shell_tool(driver, hooks, exported):
    @hooks.before(ao.ToolCall, "shell")
    def no_listing(call):
        raise ao.Reject(f"{call.args['commands'][0]} is forbidden")

    ran = []
    result = await Runner.run(ao.instrument(shell_agent(ran.append), hooks=hooks), "hello")

    assert (ran, result.final_output) == ([], ANSWER)
    assert "ls is forbidden" in str(result.to_input_list())
    assert outcome(exported().tool("shell")) == "rejected"


@pytest.mark.parametrize("kind", ["custom", "patch"])
async def test_a_guard_holds_for_other_built_in_tools(hooks, exported, driver, kind):
    ran = Mock()
    if kind == "custom":
        tool = agents.CustomTool(name="edit", description="Edit.", on_invoke_tool=ran)
        call = ResponseCustomToolCall(type="custom_tool_call", name="edit", call_id="c", input="x")
    else:
        tool = agents.ApplyPatchTool(editor=ran)
        call = {"type": "apply_patch_call", "id": "1", "call_id": "c", "status": "completed"}
        call["operation"] = {"type": "delete_file", "path": "notes.txt"}
    steps = [ModelStep(output=[call]), ModelStep(output=[assistant_message(ANSWER)])]
    hooks.before(ao.ToolCall)(lambda call: False)
    agent = ao.instrument(Agent("worker", model=ScriptedModel(steps), tools=[tool]), hooks=hooks)

    assert await driver.run(agent, "hello") == ANSWER
    assert ran.mock_calls == []
    assert outcome(exported().tool(tool.name)) == "rejected"


async def test_a_failing_shell_tool_counts(driver, exported):
    assert await driver.run(ao.instrument(shell_agent(lambda _: 1 / 0)), "hello") == ANSWER
    assert exported().tool("shell").attributes["error.type"] == "ZeroDivisionError"


async def test_a_shell_call_that_a_person_refuses_is_one_rejection(driver, exported):
    agent = ao.instrument(shell_agent(lambda _: "files", needs_approval=True))
    state = (await Runner.run(agent, "hello")).to_state()
    state.reject(*state.get_interruptions())
    await Runner.run(agent, state)

    assert [outcome(span) for span in exported().tool_calls] == ["paused", "rejected"]


async def test_the_sdks_tool_guardrail_is_a_rejection(driver, model, tools, exported):
    @tool_input_guardrail
    def never(data):
        return ToolGuardrailFunctionOutput.reject_content("no sums")

    agent = ao.instrument(driver.build([function_tool(tools.add, tool_input_guardrails=[never])]))
    await driver.run(agent, one_call(model, "add", a=1, b=2).prompt)

    assert exported().count("agent_otel.tool.rejections", rejected_by="guardrail") == 1


async def test_a_model_that_was_patched_earlier_is_seen(driver, model, exported):
    agent = driver.build()
    # As a patch of this one object leaves it, if made before anything was instrumented.
    agent.model.get_response = inspect.unwrap(type(agent.model).get_response).__get__(agent.model)
    await driver.run(ao.instrument(agent), model.script(Say(ANSWER)).prompt)

    assert len(exported().model_calls) == 1


def test_a_tripwire_rejects_the_run(driver, model, exported, run_agent):
    @input_guardrail
    def never(context, agent, input):
        return GuardrailFunctionOutput(None, tripwire_triggered=True)

    with pytest.raises(agents.InputGuardrailTripwireTriggered):
        run_agent(
            ao.instrument(driver.build(input_guardrails=[never])), model.script(Say("no")).prompt
        )
    assert exported().run().attributes["agent_otel.rejected_by"] == "guardrail"


async def test_a_streamed_run_is_stopped_by_the_turn_limit(driver, model, tools, exported):
    agent = ao.instrument(driver.build_limited(tools.all, steps=2))
    with pytest.raises(agents.MaxTurnsExceeded):
        await driver.stream(agent, endless(model).prompt)
    assert exported().count("agent_otel.run.stops", stopped_by="step_limit") == 1


async def test_a_rejected_streamed_run_does_not_leave_its_reader_waiting(driver, model, hooks):
    hooks.before(ao.Run)(lambda run: False)
    with pytest.raises(ao.Reject):
        await driver.stream(ao.instrument(driver.build(), hooks=hooks), "hello")


async def test_a_streamed_runs_input_can_be_rewritten(driver, model, hooks):
    script = model.script(Say(ANSWER))
    hooks.before(ao.Run)(lambda run: setattr(run, "input", script.prompt))
    assert await driver.stream(ao.instrument(driver.build(), hooks=hooks), "a secret") == ANSWER
    assert not script.told("a secret")


def test_an_around_hook_can_answer_for_the_agent(driver, hooks, run_agent):
    @hooks.around(ao.Run)
    async def cached(run, proceed):
        return "from the cache"

    assert run_agent(ao.instrument(driver.build(), hooks=hooks), "hello") == "from the cache"


def test_the_model_hears_why_its_answer_was_vetoed(driver, model, hooks, run_agent):
    @hooks.after(ao.Step)
    def not_yet(step):
        if step.index == 0:
            raise ao.Reject("check your work")

    script = model.script(Say("a guess"), Say(ANSWER))
    assert run_agent(ao.instrument(driver.build(), hooks=hooks), script.prompt) == ANSWER
    assert script.requests[1].index("a guess") < script.requests[1].index("check your work")


async def test_a_clone_keeps_its_guards(driver, model, tools, hooks):
    hooks.before(ao.ToolCall)(lambda call: False)
    clone = ao.instrument(driver.build(tools.all), hooks=hooks).clone(name="copy")
    assert await driver.run(clone, one_call(model, "add", a=1, b=2).prompt) == ANSWER
    assert tools.ran == []


def test_guards_hold_when_an_unwatched_agent_hands_over(
    driver, model, tools, hooks, exported, run_agent
):
    hooks.before(ao.ToolCall)(lambda call: False)
    helper = ao.instrument(driver.build(tools.all, name="helper"), hooks=hooks)
    agent, hand_over = driver.build_with_handoff(helper)
    script = model.script(Use(hand_over), Use(Call("add", a=1, b=2)), Say(ANSWER))
    assert run_agent(agent, script.prompt) == ANSWER

    assert tools.ran == []
    assert [(s.name, outcome(s)) for s in exported().runs] == [("invoke_agent helper", "ok")]


async def test_handing_back_ends_the_helpers_run(driver, model, exported):
    helper = driver.build(name="helper")
    agent, hand_over = driver.build_with_handoff(helper)
    helper.handoffs.append(agent)
    script = model.script(Use(hand_over), Use(Call("transfer_to_worker")), Say(ANSWER))
    await driver.run(ao.instrument(agent), script.prompt)

    seen = exported()
    runs = [seen.run(name) for name in ("worker", "helper", "worker")]
    assert [seen.run_of(span) for span in seen.model_calls] == runs


async def test_stopping_the_agent_handed_to_stops_the_whole(driver, model, tools, exported):
    helper = driver.build(tools.all, name="helper")
    agent, hand_over = driver.build_with_handoff(
        ao.instrument(helper, hooks=ao.policies.budget(steps=1))
    )
    script = model.script(Use(hand_over), Use(Call("add", a=1, b=2)), Say(ANSWER))
    with pytest.raises(ao.Stop):
        await driver.run(ao.instrument(agent), script.prompt)

    assert [outcome(span) for span in exported().runs] == ["stopped", "stopped"]


async def test_a_pause_in_a_sub_agent_pauses_its_tool(driver, model, tools, exported):
    helper = driver.build_with_approval([tools.add]).clone(name="helper")
    agent = ao.instrument(driver.build([driver.delegate(helper)]))
    inner = one_call(model, "add", a=1, b=2)
    await driver.pause(agent, one_call(model, "delegate", input=inner.prompt).prompt)

    seen = exported()
    assert [outcome(span) for span in seen.runs + seen.tool_calls] == ["paused"] * 3


async def test_an_invented_tool_counts_when_the_run_goes_on(driver, model, exported):
    config = agents.RunConfig(tool_not_found_behavior="return_error_to_model")
    agent = ao.instrument(driver.build())
    await Runner.run(agent, one_call(model, "teleport").prompt, run_config=config)

    seen = exported()
    assert (outcome(seen.tool("teleport")), outcome(seen.run())) == ("error", "ok")


async def test_a_session_names_the_conversation(driver, model, exported):
    session = agents.SQLiteSession("chat-7")
    await Runner.run(
        ao.instrument(driver.build()), model.script(Say(ANSWER)).prompt, session=session
    )
    session.close()
    assert exported().run().attributes["gen_ai.conversation.id"] == "chat-7"


def test_a_release_that_has_moved_a_seam_is_refused(monkeypatch):
    monkeypatch.setattr(agents.run.AgentRunner, "run_streamed", lambda something_else: None)
    with pytest.raises(ao.ConfigError, match=r"has no .*run_streamed"):
        Choice(ADAPTER.framework, ADAPTER.features()[:1])


def test_an_apps_own_agents_package_is_not_taken_for_the_sdk(tmp_path):
    (tmp_path / "agents").mkdir()
    for name in ("__init__", "agent", "guardrail", "handoffs", "run", "tool"):
        (tmp_path / "agents" / f"{name}.py").touch()
    program = """if True:
        import sys
        from agent_otel.adapters.frameworks import OPENAI_AGENTS
        sys.path[:] = sys.argv[1:]
        assert not OPENAI_AGENTS.is_installed()
    """
    assert ADAPTER.framework.is_installed()
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True, timeout=120)


def test_the_users_run_hooks_get_every_call(driver, model, tools):
    def calls(attach):
        own = Mock(agents.lifecycle.RunHooksBase)
        agent, hand_over = driver.build_with_handoff(driver.build(tools.all, name="helper"))
        script = model.script(Use(hand_over), Use(Call("add", a=1, b=2)), Say(ANSWER))
        asyncio.run(Runner.run(attach(agent), script.prompt, hooks=own))
        return [name for name, *_ in own.method_calls]

    expected = calls(lambda agent: agent)
    assert {"on_handoff", "on_tool_end", "on_agent_end"} <= set(expected)
    assert calls(ao.instrument) == expected


async def test_a_guardrails_own_model_call_counts_and_is_no_step(driver, model, exported):
    aside, agent = model.script(Say("harmless")), driver.build()

    @input_guardrail
    async def ask(context, agent, input):
        settings, tracing = ModelSettings(), agents.ModelTracing.DISABLED
        await agent.model.get_response(None, aside.prompt, settings, [], None, [], tracing)
        return GuardrailFunctionOutput(None, tripwire_triggered=False)

    agent.input_guardrails, script = [ask], model.script(Say(ANSWER))
    assert await driver.run(ao.instrument(agent), script.prompt) == ANSWER
    seen = exported()
    assert seen.span_tokens() == script.total + aside.total
    assert [record.event_name for record in seen.logs].count("agent_otel.step") == 1


async def test_a_stream_with_tracing_off_is_not_grouped(driver, model, exported):
    config, prompt = agents.RunConfig(tracing_disabled=True), model.script(Say(ANSWER)).prompt
    result = Runner.run_streamed(ao.instrument(driver.build()), prompt, run_config=config)
    async for _ in result.stream_events():
        pass
    assert exported().run().parent_id is None


async def test_a_run_that_paused_after_a_hand_off_resumes_there(driver, model, tools, exported):
    helper = driver.build_with_approval([tools.add]).clone(name="helper")
    agent, hand_over = driver.build_with_handoff(helper)
    script = model.script(Use(hand_over), Use(Call("add", a=1, b=2)), Say(ANSWER))
    await driver.resume(
        agent, await driver.pause(ao.instrument(agent), script.prompt), approve=True
    )

    seen = exported()
    assert [outcome(span) for span in seen.runs] == ["paused", "paused", "ok", "ok"]
    assert seen.run_of(seen.tool("add")).name == "invoke_agent helper"


def test_a_guardrail_that_crashes_fails_the_run(driver, model, exported, run_agent):
    @input_guardrail
    def broken(context, agent, input):
        raise ConnectionError("the moderation service is down")

    agent = ao.instrument(driver.build(input_guardrails=[broken]))
    with pytest.raises(ConnectionError):
        run_agent(agent, model.script(Hang()).prompt)

    run = exported().run()
    assert (outcome(run), run.attributes.get("error.type")) == ("error", "ConnectionError")
