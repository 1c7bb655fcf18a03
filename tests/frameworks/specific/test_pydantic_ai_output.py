"""An output function is code that the model calls with arguments, so it is a tool call."""

import json
from contextlib import nullcontext

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Choice,
    Choices,
    ModelRetry,
    NativeOutput,
    PromptedOutput,
    TextOutput,
    ToolOutput,
    UnexpectedModelBehavior,
)
from pydantic_ai.capabilities import Instrumentation

import agent_otel as ao
from tests.frameworks.exported import outcome
from tests.support.model_script import Call, Say, Use


class Shrug(BaseModel):
    why: str


def in_union(order):
    return Say(json.dumps({"result": {"kind": "refund", "data": {"order": order}}}))


# How the function is offered, and how the model calls it.
MODES = {
    "tool": (lambda fn: fn, lambda order: Use(Call("final_result", order=order))),
    "tools": (lambda fn: [fn, Shrug], lambda order: Use(Call("final_result_refund", order=order))),
    "native": (NativeOutput, lambda order: Say(json.dumps({"order": order}))),
    "union": (lambda fn: PromptedOutput([fn, Shrug]), in_union),
    "text": (TextOutput, Say),
}


@pytest.fixture
def hooks():
    return ao.Hooks()


@pytest.fixture
def refund(tools):
    def refund(order: str) -> str:
        """Refund an order."""
        tools.ran.append(order)
        if order == "lost":
            raise ModelRetry("no such order")
        return f"refunded {order}"

    return refund


@pytest.fixture
def build(driver, hooks):
    return lambda kind, **more: ao.instrument(driver.build(output_type=kind, **more), hooks=hooks)


def ask(order):
    return Use(Call("final_result", order=order))


@pytest.mark.parametrize("mode", MODES)
async def test_a_guard_stops_it_and_tells_the_model(
    driver, model, tools, exported, hooks, build, refund, mode
):
    @hooks.before(ao.ToolCall, "refund")
    def no_old_orders(call):
        if call.args["order"] == "old":
            raise ao.Reject("that needs a manager")

    offer, use = MODES[mode]
    script = model.script(use("old"), use("new"))
    assert await driver.run(build(offer(refund)), script.prompt) == "refunded new"

    seen = exported()
    assert tools.ran == ["new"]
    assert script.told("that needs a manager")
    assert [outcome(span) for span in seen.tool_calls] == ["rejected", "ok"]
    assert {span.parent_id for span in seen.tool_calls} == {seen.run().span_id}
    assert seen.count("agent_otel.tool.failures") == 0


def test_its_arguments_and_result_can_be_rewritten(
    model, exported, hooks, build, refund, run_agent
):
    hooks.before(ao.ToolCall)(lambda call: call.args.update(order="another"))
    hooks.after(ao.ToolCall)(lambda call: setattr(call, "output", call.output.upper()))
    script = model.script(ask("one"))
    assert run_agent(build(refund), script.prompt) == "REFUNDED ANOTHER"

    seen = exported()
    span = seen.tool("refund")
    assert span.parent_id == seen.run().span_id
    assert span.attributes["gen_ai.tool.call.id"] == script.turns[0].calls[0].id


async def test_it_has_the_name_given_to_its_tool(driver, model, exported, build, refund):
    script = model.script(Use(Call("pay_back", order="one")))
    await driver.run(build(ToolOutput(refund, name="pay_back")), script.prompt)
    assert outcome(exported().tool("pay_back")) == "ok"


@pytest.mark.parametrize("mode", ["tool", "native"])
@pytest.mark.parametrize(("order", "error"), [("lost", "ModelRetry"), (7, "ValidationError")])
async def test_its_failures_count(driver, model, exported, build, refund, mode, order, error):
    offer, use = MODES[mode]
    await driver.run(build(offer(refund)), model.script(use(order), use("new")).prompt)

    seen = exported()
    assert [outcome(span) for span in seen.tool_calls] == ["error", "ok"]
    assert seen.tool_calls[0].attributes["error.type"].endswith(error)
    assert seen.count("agent_otel.tool.failures", gen_ai_tool_name="refund") == 1


async def test_a_plain_output_beside_it_is_no_tool_call(driver, model, exported, build, refund):
    script = model.script(Say(json.dumps({"result": {"kind": "Shrug", "data": {"why": "so"}}})))
    agent = build(PromptedOutput([refund, Shrug]))

    assert await driver.run(agent, script.prompt) == Shrug(why="so")
    assert exported().tool_calls == []


def test_a_stop_reaches_the_caller(model, tools, hooks, build, refund, run_agent):
    hooks.before(ao.ToolCall)(lambda call: ao.Stop("enough"))
    with pytest.raises(ao.Stop):
        run_agent(build(refund), model.script(ask("one")).prompt)
    assert tools.ran == []


async def read_partial_outputs(agent, prompt):
    async with agent.run_stream(prompt) as result:
        return [output async for output in result.stream_output(debounce_by=None)]


async def test_partial_outputs_do_not_slip_past_a_guard(model, tools, hooks, build, refund):
    hooks.before(ao.ToolCall)(lambda call: False)
    script = model.script(Say("one of many words"))
    with pytest.raises(UnexpectedModelBehavior):
        await read_partial_outputs(build(TextOutput(refund)), script.prompt)
    assert tools.ran == []


async def test_waiting_for_the_rest_of_the_output_is_no_failure(model, exported, build):
    def shout(text: str) -> str:
        if not text.endswith("."):
            raise ModelRetry("finish the sentence")
        return text.upper()

    script = model.script(Say("one of many words."))
    outputs = await read_partial_outputs(build(TextOutput(shout)), script.prompt)

    seen = exported()
    assert set(outputs) == {"ONE OF MANY WORDS."}
    assert {outcome(span) for span in seen.tool_calls} == {"cancelled", "ok"}
    assert seen.count("agent_otel.tool.failures") == 0


async def test_the_action_of_a_choice_is_guarded(driver, model, tools, exported, hooks, build):
    def delete():
        tools.ran.append("delete")

    def keep():
        return "kept"

    hooks.before(ao.ToolCall, "delete")(lambda call: False)
    choices = Choices({fn.__name__: Choice("An action.", value=fn) for fn in (delete, keep)})
    script = model.script(*(Use(Call("final_result", response=key)) for key in ("delete", "keep")))

    assert await driver.run(build(choices), script.prompt) == "kept"
    assert tools.ran == []
    assert [outcome(span) for span in exported().tool_calls] == ["rejected", "ok"]


SEAMS = {
    "function": "pydantic_ai._output:execute_output_function",
    "choice": "pydantic_ai._output:execute_choice_action",
}


@pytest.mark.parametrize("lost", SEAMS)
@pytest.mark.parametrize("kind", [*MODES, "choice", "plain"])
async def test_losing_a_seam_refuses_only_the_agents_that_need_it(
    driver, model, tools, hooks, build, refund, remove_seams, crashes, lost, kind
):
    remove_seams({SEAMS[lost]})
    hooks.before(ao.ToolCall)(lambda call: True)
    if kind in MODES:
        output_type, turn, needs = MODES[kind][0](refund), MODES[kind][1]("new"), "function"
    elif kind == "choice":
        output_type = Choices({"keep": Choice("An action.", value=lambda: "kept")})
        turn, needs = Use(Call("final_result", response="keep")), "choice"
    else:
        output_type, turn, needs = [Shrug, list[int], str | None], Say("no code runs"), None
    script = model.script(turn)

    with pytest.raises(ao.HookError, match="cannot judge") if needs == lost else nullcontext():
        await driver.run(build(output_type), script.prompt)
    assert len(script.requests) == (needs != lost)
    crashes.clear()


async def test_its_own_span_stands_in_for_ours(driver, model, exported, build, refund):
    await driver.run(build(refund, capabilities=[Instrumentation()]), model.script(ask("1")).prompt)

    seen = exported()
    assert [span.scope for span in seen.tool_calls] == ["pydantic-ai"]
    assert seen.count("gen_ai.execute_tool.duration") == 1
