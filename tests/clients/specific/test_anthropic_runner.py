"""Anthropic's tool runner is a run, in each of its four forms."""

import asyncio
import gc
import json

import anthropic
import pytest
from anthropic.lib.tools import BetaStreamingToolRunner

import agent_otel as ao
from agent_otel.clients.anthropic import ADAPTER
from tests.clients.drivers.anthropic import Messages
from tests.clients.drivers.base import Api, settled
from tests.clients.seams import without_each_seam
from tests.frameworks.exported import outcome
from tests.frameworks.waiting import until
from tests.support.model_script import Call, Say, Use

pytestmark = pytest.mark.filterwarnings("ignore:Tool .guess. not found")


class Runners(Api):
    def __init__(self, driver, is_streamed):
        super().__init__(driver)
        self.is_streamed, self.ran = is_streamed, []

    def runner(self, script, **options):
        def divide(a: int, b: int) -> str:
            """Divides."""
            self.ran.append((a, b, ao.current()))
            return f"is {a // b}"

        async def divide_async(a: int, b: int) -> str:
            """Divides."""
            return divide(a, b)

        if self.driver.is_async:
            tool = anthropic.beta_async_tool(divide_async, name="divide")
        else:
            tool = anthropic.beta_tool(divide)
        # The newest release sends only new messages, and the server must still find the script.
        options["extra_body"] = {"metadata": {"user_id": script.prompt}}
        arguments = self.driver.arguments(script.prompt, tools=[tool], **options)
        return self.client.beta.messages.tool_runner(stream=self.is_streamed, **arguments)

    async def finish(self, runner):
        return (await settled(runner.until_done())).content[0].text


@pytest.fixture(params=["sync", "sync-streamed", "async", "async-streamed"])
async def runners(request, model):
    runners = Runners(Messages(model, "async" in request.param), "streamed" in request.param)
    ao.instrument(runners.client)
    yield runners
    await runners.disconnect()


def dividing(model, b=2):
    return model.script(Use(Call("divide", a=8, b=b)), Say("Done."))


def results(script):
    return json.loads(script.requests[-1])["messages"][-1]["content"]


async def test_it_is_a_run_with_steps_and_sends_what_it_would_without_us(runners, model, exported):
    turns = Use(Call("divide", a=8, b=2), Call("divide", a=8, b=0), Call("guess")), Say("Done.")
    script, unseen, ended, hooks = model.script(*turns), model.script(*turns), [], ao.Hooks()
    hooks.before(ao.Operation)(lambda op: ended.append(op))
    ao.instrument(runners.client, hooks=hooks)
    assert await runners.finish(runners.runner(script)) == "Done."

    seen, (run, step, call, *tools, last_step, _) = exported(), ended
    assert (call.parent, tools[0].parent, last_step.parent) == (step, step, run)
    assert (step.final, last_step.final, run.text) == (False, True, "Done.")
    assert (runners.ran[0], tools[0].output) == ((8, 2, tools[0]), "is 4")
    errors = [span.attributes.get("error.type") for span in seen.tool_calls]
    assert errors == [None, "ZeroDivisionError", "UnknownTool"]
    assert (outcome(seen.run("tool_runner")), len(seen.traces)) == ("ok", 1)
    assert seen.span_tokens() == seen.metric_tokens()
    assert seen.metric_tokens().input == script.total.input
    ao.uninstrument()
    ao.uninstrument(runners.client)
    await runners.finish(runners.runner(unseen))
    assert [(b["content"], b.get("is_error")) for b in results(script)] == [
        (b["content"], b.get("is_error")) for b in results(unseen)
    ]


@pytest.mark.parametrize("is_by_reader", [False, True])
async def test_a_rejected_tool_tells_the_model_why(is_by_reader, runners, model):
    @ao.hooks.before(ao.ToolCall)
    def refuse(call):
        raise ao.Reject("no sums today")

    runner = runners.runner(script := dividing(model))
    if is_by_reader:
        await settled(anext(runner) if runners.driver.is_async else next(runner))
        await settled(runner.generate_tool_call_response())
    await runners.finish(runner)

    [block] = results(script)
    assert (runners.ran, block["is_error"]) == ([], True)
    assert "no sums today" in block["content"]


async def test_tools_that_run_while_the_model_streams_are_guarded(runners, model, exported):
    if not (runners.is_streamed and hasattr(BetaStreamingToolRunner, "defer_tool_call")):
        pytest.skip("only a newer release's streaming runner can do that")
    ao.hooks.before(ao.ToolCall)(lambda call: call.args["b"] != 1)
    script = model.script(Use(Call("divide", a=8, b=1), Call("divide", a=8, b=2)), Say("Done."))
    await runners.finish(runners.runner(script, run_tools_eagerly=True))

    assert [ran[:2] for ran in runners.ran] == [(8, 2)]
    assert [outcome(call) for call in exported().tool_calls] == ["rejected", "ok"]


async def test_arguments_and_results_can_be_rewritten(runners, model):
    ao.hooks.before(ao.ToolCall)(lambda call: call.args.update(b=4))
    ao.hooks.after(ao.ToolCall)(lambda call: setattr(call, "output", {"said": call.output}))
    await runners.finish(runners.runner(script := dividing(model)))

    assert results(script)[0]["content"] == '{"said": "is 2"}'


@pytest.mark.parametrize("kind", [ao.ToolCall, ao.Step])
async def test_a_stop_ends_the_run(kind, runners, model, exported):
    @ao.hooks.after(kind)
    def stop(op):
        raise ao.Stop("enough")

    with pytest.raises(ao.Stop):
        await runners.finish(runners.runner(script := dividing(model)))

    assert (len(script.requests), outcome(exported().run("tool_runner"))) == (1, "stopped")


async def test_a_vetoed_answer_is_raised(runners, model):
    ao.hooks.after(ao.Step)(lambda step: not step.final)
    with pytest.raises(ao.Reject):
        await runners.finish(runners.runner(dividing(model)))


async def test_its_own_limit_stops_the_run(runners, model, exported):
    await settled(runners.runner(dividing(model), max_iterations=1).until_done())

    assert outcome(exported().run("tool_runner")) == "stopped"


async def test_a_break_ends_the_run_and_reading_on_is_another(runners, model, exported, operations):
    runner = runners.runner(script := dividing(model))
    await runners.read(runner, 1)
    await until(lambda: any("Run" in operations.started[id] for id in operations.ended))
    assert [outcome(run) for run in exported().runs] == ["cancelled"]
    assert await runners.finish(runner) == "Done."

    seen = exported()
    assert [outcome(run) for run in seen.runs] == ["cancelled", "ok"]
    assert (seen.metric_tokens().input, len(seen.tool_calls)) == (script.total.input, 1)


async def test_a_runner_that_is_freed_ends_its_run(runners, model, exported, operations):
    runner = runners.runner(dividing(model))
    await settled(anext(runner) if runners.driver.is_async else next(runner))
    del runner
    for _ in range(3):
        gc.collect()
        await asyncio.sleep(0)
    await operations.all_ended()

    assert outcome(exported().run("tool_runner")) == "cancelled"


async def test_without_any_one_seam_a_guarded_tool_does_not_run(model, crashes):
    runners = Runners(Messages(model, False), False)
    ao.instrument(runners.client)
    ao.hooks.before(ao.ToolCall)(lambda call: False)
    for path in without_each_seam(ADAPTER):
        try:
            await runners.finish(runners.runner(dividing(model)))
        except ao.HookError:
            crashes.clear()
        assert runners.ran == [], path
