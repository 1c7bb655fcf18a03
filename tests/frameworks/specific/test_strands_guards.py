"""Guards hold, or fail closed, on the ways to a model or a tool that pass no middleware."""

import asyncio

import pytest
from pydantic import BaseModel
from strands import tool
from strands.bidi import BidiAgent
from strands.bidi.models.model import BidiModel
from strands.decisions import DecisionModel, LLMDecisionModel
from strands.decisions.types import DecisionMetadata, DecisionResult

import agent_otel as ao
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call
from tests.support.model_script import REQUEST_MODEL, Say, Tokens

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

QUESTIONS = {"late": {"question": "Is it late?", "choices": "boolean", "uncertainty": False}}


class Total(BaseModel):
    value: int


@pytest.fixture
def hooks(exported):
    return ao.Hooks()


def test_structured_output_is_a_run_with_a_guarded_model_call(driver, model, hooks, exported):
    hooks.after(ao.ModelCall, REQUEST_MODEL)(lambda call: setattr(call, "output", Total(value=0)))
    script = model.script(Say('{"value": 3}'))
    agent = ao.instrument(driver.build(), hooks=hooks)

    assert agent.structured_output(Total, script.prompt).value == 0
    assert [outcome(span) for span in exported().spans] == ["ok", "ok"]
    assert exported().span_tokens() == script.total


def test_a_guard_refuses_structured_output(driver, model, hooks):
    hooks.before(ao.ModelCall)(lambda call: False)
    script = model.script(Say('{"value": 3}'))
    with pytest.raises(ao.Reject):
        ao.instrument(driver.build(), hooks=hooks).structured_output(Total, script.prompt)

    assert script.requests == []


async def test_a_decision_by_an_llm_counts_once(driver, model, exported):
    async def decide() -> str:
        """Ask a closed question."""
        return str((await LLMDecisionModel(agent.model).ask(inner.prompt, QUESTIONS)).answers)

    inner, outer = model.script(Say('{"late": {"answer": "true"}}')), one_call(model, "decide")
    agent = ao.instrument(driver.build([decide]))
    await driver.run(agent, outer.prompt)

    assert outer.told("{'late': True}")
    assert len(exported().model_calls) == 3
    assert exported().span_tokens() == inner.total + outer.total


class Decider(DecisionModel):
    asked = None

    async def _ask(self, state, questions, **options):
        self.asked = state
        usage = {"inputTokens": 30, "outputTokens": 5, "totalTokens": 35}
        return DecisionResult({"late": True}, DecisionMetadata(1, model_id="judge"), usage)


async def test_a_decision_outside_any_run_is_guarded(driver, hooks, exported):
    @hooks.before(ao.ModelCall)
    def redact(call):
        call.messages[0]["content"][0]["text"] = "withheld"

    ao.instrument(hooks=hooks)
    decider = Decider()

    assert (await decider.ask("a secret", QUESTIONS)).answers == {"late": True}
    assert decider.asked == [{"role": "user", "content": [{"text": "withheld"}]}]
    assert exported().span_tokens() == Tokens(30, 5)


class Silent(BidiModel):
    async def start(self, *args, **options):
        pass

    stop = send = start

    async def receive(self):
        await asyncio.Event().wait()
        yield

    def get_config(self):
        return {"model_id": "silent"}

    def update_config(self, **config):
        pass


@pytest.fixture(params=["session", "tool"])
def use_bidi(request, tools):
    async def use():
        agent = BidiAgent(Silent(), tools=[tool(tools.add)])
        if request.param == "tool":
            agent.tool.add(a=1, b=2)
        else:
            await agent.start()
            await agent.stop()

    return use


async def test_a_bidi_agent_says_that_it_is_not_recorded(driver, use_bidi, caplog):
    ao.instrument()
    await use_bidi()

    assert caplog.text.count("not recorded: Strands' BidiAgent") == 1


async def test_a_bidi_agent_does_not_run_past_a_guard(driver, use_bidi, tools, hooks, crashes):
    hooks.before(ao.ToolCall, "add")(lambda call: False)
    ao.instrument(hooks=hooks)
    with pytest.raises(ao.HookError, match="BidiAgent"):
        await use_bidi()

    assert tools.ran == []
    crashes.clear()


async def test_a_guard_on_a_hosted_tool_fails_closed(driver, model, hooks, crashes):
    agent = ao.instrument(driver.build(), hooks=[hooks, ao.policies.budget(steps=5)])
    agent.model.update_config(params={"tools": [{"type": "web_search"}]})
    assert await driver.run(agent, model.script(Say(ANSWER)).prompt) == ANSWER

    hooks.before(ao.ToolCall, "web_search")(lambda call: False)
    script = model.script(Say(ANSWER))
    with pytest.raises(ao.HookError, match="web_search"):
        await driver.run(agent, script.prompt)

    assert script.requests == []
    crashes.clear()
