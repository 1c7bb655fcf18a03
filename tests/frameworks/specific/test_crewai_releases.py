"""What differs between releases: the executors, the hooks, and the public route to tool calls."""

import asyncio
import json
import logging
from importlib.util import find_spec

import pytest
from crewai import CheckpointConfig, Crew
from crewai.hooks import before_tool_call, clear_all_global_hooks
from crewai.tools import BaseTool, tool

import agent_otel as ao
from agent_otel.kit.adapter import adapter_for
from tests.frameworks.drivers.crewai import crew_of
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call
from tests.support.model_script import Call, Say, Use

pytestmark = [pytest.mark.short, pytest.mark.usefixtures("exported")]


@pytest.fixture
def hooks():
    return ao.Hooks()


@pytest.fixture
def public_route(remove_seams):
    remove_seams({"crewai.tools.tool_usage:ToolUsage.use"})


@pytest.fixture(params=[False, True], ids=["function_calling", "text"])
def asking(request, driver, model, monkeypatch):
    """Makes a script that asks for each `Call` in turn, and then answers."""
    if not request.param:
        return lambda *calls: model.script(*map(Use, calls), Say(ANSWER))
    monkeypatch.setattr(type(driver.llm), "supports_function_calling", lambda llm: False)

    def action(call):
        return Say(f"Thought: try\nAction: {call.name}\nAction Input: {json.dumps(call.args)}")

    return lambda *calls: model.script(*map(action, calls), Say(f"Final Answer: {ANSWER}"))


def test_no_feature_is_lost_on_a_supported_release(driver, caplog):
    with caplog.at_level(logging.WARNING):
        adapter_for(driver.framework).choose_routes()

    assert caplog.messages == []


def test_a_call_that_a_crewai_hook_blocks_is_rejected(driver, tools, asking, exported, request):
    def no_sums(context):
        return False

    request.addfinalizer(clear_all_global_hooks)
    before_tool_call(no_sums)
    driver.run_sync(ao.instrument(driver.build(tools.all)), asking(Call("add", a=1, b=2)).prompt)

    assert tools.ran == []
    assert exported().count("agent_otel.tool.rejections", rejected_by="no_sums") == 1


def test_a_used_up_tool_is_a_failure(driver, tools, asking, exported):
    agent = ao.instrument(driver.build([tool(max_usage_count=1)(tools.add)]))
    driver.run_sync(agent, asking(Call("add", a=1, b=2), Call("add", a=3, b=4)).prompt)

    assert [outcome(span) for span in exported().tool_calls] == ["ok", "error"]


def test_a_rewritten_result_is_the_tasks_answer(driver, tools, hooks, asking):
    @hooks.after(ao.ToolCall)
    def redact(call):
        call.output = "redacted"

    crew = crew_of(driver.build([tool(result_as_answer=True)(tools.add)]))
    inputs = {"prompt": asking(Call("add", a=1, b=2)).prompt}

    assert ao.instrument(crew, hooks=hooks).kickoff(inputs).raw == "redacted"


def test_a_guard_judges_a_cached_call(driver, tools, hooks, asking, exported):
    verdicts = iter([True, True, True, False])
    hooks.before(ao.ToolCall)(lambda call: next(verdicts))
    crew = ao.instrument(crew_of(driver.build(tools.all, cache=True), cache=True), hooks=hooks)
    script = asking(*(Call("add", a=a, b=2) for a in (1, 3, 1, 3)))
    crew.kickoff({"prompt": script.prompt})

    assert tools.ran == [("add", 1, 2), ("add", 3, 2)]
    assert [outcome(span) for span in exported().tool_calls] == ["ok"] * 3 + ["rejected"]


def test_a_guards_crash_ends_the_task_without_a_retry(driver, tools, hooks, asking, crashes):
    hooks.before(ao.ToolCall)(lambda call: {}["missing"])
    crew, script = crew_of(driver.build(tools.all)), asking(Call("add", a=1, b=2))
    with pytest.raises(KeyError):
        ao.instrument(crew, hooks=hooks).kickoff({"prompt": script.prompt})

    assert (tools.ran, len(script.requests)) == ([], 1)
    crashes.clear()


def test_a_crew_that_its_namesake_starts_keeps_its_guards(driver, model, tools, hooks, exported):
    hooks.before(ao.ToolCall, "add")(lambda call: False)
    inner = ao.instrument(crew_of(driver.build(tools.all)), hooks=hooks)
    inputs = {"prompt": one_call(model, "add", a=1, b=2).prompt}
    outer = crew_of(driver.build(), after_kickoff_callbacks=[lambda _: inner.kickoff(inputs)])
    ao.instrument(outer).kickoff({"prompt": model.script(Say("go on")).prompt})

    assert (tools.ran, len(exported().runs)) == ([], 4)


@pytest.mark.parametrize("lost", [(), ("crewai.crew:apply_checkpoint",)], ids=["all", "public"])
@pytest.mark.parametrize("entry", ["kickoff", "kickoff_async", "akickoff"])
def test_a_crew_restored_from_a_checkpoint_keeps_its_guards(
    driver, model, hooks, exported, monkeypatch, remove_seams, entry, lost
):
    remove_seams(lost)
    script = model.script(Say(ANSWER))
    monkeypatch.setattr(Crew, "from_checkpoint", lambda config: crew_of(driver.build()))
    hooks.before(ao.ModelCall)(lambda call: ao.Stop("enough"))
    crew = ao.instrument(crew_of(driver.build()), hooks=hooks)

    def restore():
        config = CheckpointConfig(restore_from="saved", on_events=[])
        result = getattr(crew, entry)({"prompt": script.prompt}, from_checkpoint=config)
        return result if entry == "kickoff" else asyncio.run(result)

    with pytest.raises(ao.Stop):
        restore()

    assert (script.requests, len(exported().runs)) == ([], 3 if lost else 2)


@pytest.mark.usefixtures("public_route")
class TestThePublicRoute:
    def test_says_what_it_loses(self, caplog):
        [warning] = caplog.get_records("setup")
        assert "so we lose tool calls' ids" in warning.getMessage()

    def test_names_a_call_as_the_model_does(self, driver, tools, hooks, asking, exported):
        hooks.before(ao.ToolCall, "add_numbers")(lambda call: ao.Reject("no sums"))
        agent = ao.instrument(driver.build([tool("Add Numbers")(tools.add)]), hooks=hooks)
        script = asking(Call("add_numbers", a=1, b=2))
        assert driver.run_sync(agent, script.prompt) == ANSWER

        assert (tools.ran, script.told("no sums")) == ([], True)
        assert outcome(exported().tool("add_numbers")) == "rejected"

    def test_guards_a_tool_that_overrides_run(self, driver, model, tools, hooks):
        class Add(BaseTool):
            def run(self, a, b):
                return self._run(a, b)

            def _run(self, a: int, b: int):
                return tools.add(a, b)

        hooks.before(ao.ToolCall, "add")(lambda call: call.args.update(b=40))
        agent = ao.instrument(driver.build([Add(name="add", description="Add.")]), hooks=hooks)
        driver.run_sync(agent, one_call(model, "add", a=1, b=2).prompt)

        assert tools.ran == [("add", 1, 40)]

    def test_fails_closed_on_a_cached_result(self, driver, model, tools, hooks, crashes):
        hooks.before(ao.ToolCall)(lambda call: None)
        script = model.script(*[Use(Call("add", a=1, b=2))] * 2, Say(ANSWER))
        crew = ao.instrument(crew_of(driver.build(tools.all, cache=True), cache=True), hooks=hooks)
        with pytest.raises(ao.HookError, match="cache"):
            crew.kickoff({"prompt": script.prompt})

        assert len(script.requests) == 2
        crashes.clear()

    def test_counts_an_invented_tool(self, driver, model, tools, exported):
        driver.run_sync(ao.instrument(driver.build(tools.all)), one_call(model, "teleport").prompt)

        assert exported().count("agent_otel.tool.failures", error_type="UnknownTool") == 1

    @pytest.mark.needs("failing_tool")
    def test_counts_a_returned_failure(self, driver, model, exported):
        agent = ao.instrument(driver.build([driver.failing_tool("not today")]))
        driver.run_sync(agent, one_call(model, "refuse").prompt)

        assert outcome(exported().tool("refuse")) == "error"


@pytest.mark.skipif(
    not find_spec("crewai.agents.crew_agent_executor"), reason="this release has removed it"
)
class TestCrewAgentExecutor:
    def crew(self, driver, tools, **options):
        return crew_of(driver.build(tools.all, executor_class="CrewAgentExecutor", **options))

    @pytest.mark.parametrize("is_async", [False, True])
    def test_tools_are_guarded(self, driver, tools, hooks, asking, exported, is_async):
        hooks.before(ao.ToolCall, "add")(lambda call: call.args.update(b=40))
        hooks.before(ao.ToolCall, "lookup")(lambda call: False)
        script = asking(Call("add", a=1, b=2), Call("lookup", key="colour"))
        crew = ao.instrument(self.crew(driver, tools), hooks=hooks)
        inputs = {"prompt": script.prompt}
        result = asyncio.run(crew.akickoff(inputs)) if is_async else crew.kickoff(inputs)

        seen = exported()
        assert (result.raw, tools.ran) == (ANSWER, [("add", 1, 40)])
        assert [outcome(span) for span in seen.tool_calls] == ["ok", "rejected"]
        assert (seen.span_tokens(), len(seen.traces)) == (script.total, 1)

    @pytest.mark.parametrize("is_async", [False, True])
    def test_a_refusal_is_not_the_answer(self, driver, tools, hooks, asking, is_async):
        hooks.before(ao.ToolCall)(lambda call: ao.Reject("no sums"))
        final = tool(result_as_answer=True)(tools.add)
        agent = driver.build([final], executor_class="CrewAgentExecutor", max_retry_limit=0)
        crew, script = ao.instrument(crew_of(agent), hooks=hooks), asking(Call("add", a=1, b=2))
        inputs = {"prompt": script.prompt}
        result = asyncio.run(crew.akickoff(inputs)) if is_async else crew.kickoff(inputs)

        assert (result.raw, tools.ran, script.told("no sums")) == (ANSWER, [], True)

    def test_max_iter_is_a_stop(self, driver, model, tools, exported):
        script = model.script(Use(Call("add", a=1, b=2)), Say(ANSWER))
        ao.instrument(self.crew(driver, tools, max_iter=1)).kickoff({"prompt": script.prompt})

        assert outcome(exported().run("worker")) == "stopped"
