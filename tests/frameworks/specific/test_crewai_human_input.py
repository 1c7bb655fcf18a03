"""A wait for a person is not a stall, and the work between two waits is still timed."""

import asyncio
import contextvars

import pytest
from crewai.core.providers.human_input import SyncHumanInputProvider, reset_provider, set_provider
from crewai.flow import Flow, HumanFeedbackPending, human_feedback, listen, start
from crewai.hooks import before_llm_call, before_tool_call, clear_all_global_hooks

import agent_otel as ao
from tests.frameworks.drivers.crewai import crew_of
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call
from tests.support.model_script import Call, Say, Use

STALLED = "agent_otel.run.stalled"


@pytest.fixture(autouse=True)
def no_crewai_hooks_left():
    yield
    clear_all_global_hooks()


@pytest.fixture
def stalls(exported):
    """Whether the gauge was running at each `note()`. It is exactly 0 only during a wait."""

    class Stalls(list):
        def note(self):
            self.append(exported().gauge(STALLED) > 0)

    return Stalls()


@pytest.fixture
def typed(monkeypatch, stalls):
    """What the person types, in order."""
    lines = []

    def read():
        stalls.note()
        return lines.pop(0)

    monkeypatch.setattr("builtins.input", read)
    return lines


class Chat(SyncHumanInputProvider):
    """Asks elsewhere than on the terminal."""

    def handle_feedback(self, formatted_answer, context):
        while feedback := input():
            context.messages.append(context._format_feedback_message(feedback))
            formatted_answer = context._invoke_loop()
        return formatted_answer

    async def handle_feedback_async(self, formatted_answer, context):
        while feedback := await asyncio.to_thread(input):
            context.messages.append(context._format_feedback_message(feedback))
            formatted_answer = await context._ainvoke_loop()
        return formatted_answer


@pytest.mark.parametrize(
    ("provider", "is_async"), [(SyncHumanInputProvider, False), (Chat, False), (Chat, True)]
)
def test_feedback_on_a_task(driver, model, exported, stalls, typed, request, provider, is_async):
    def check() -> str:
        """Check the work."""
        stalls.note()
        return "fine"

    token = set_provider(provider())
    request.addfinalizer(lambda: reset_provider(token))
    typed += ["check it", ""]
    script = model.script(Say("a draft"), Use(Call("check")), Say(ANSWER))
    crew, inputs = ao.instrument(crew_of(driver.build([check]))), {"prompt": script.prompt}
    crew.tasks[0].human_input = True
    result = asyncio.run(crew.akickoff(inputs)) if is_async else crew.kickoff(inputs)

    seen = exported()
    assert (result.raw, stalls) == (ANSWER, [False, True, False])
    assert all("agent_otel.waited_seconds" in span.attributes for span in seen.runs)
    assert seen.span_tokens() == script.total


@pytest.mark.parametrize(("answer", "expected"), [("yes", "ok"), ("no", "rejected")])
def test_a_question_before_a_tool(driver, model, tools, exported, stalls, typed, answer, expected):
    before_tool_call(lambda context: context.request_human_input("May I?") == "yes")
    typed.append(answer)
    driver.run_sync(ao.instrument(driver.build(tools.all)), one_call(model, "add", a=1, b=2).prompt)

    seen = exported()
    assert (outcome(seen.run()), outcome(seen.tool("add")), stalls) == ("ok", expected, [False])
    assert "agent_otel.waited_seconds" in seen.tool("add").attributes


def test_a_question_before_a_model_call(driver, model, exported, stalls, typed):
    before_llm_call(lambda context: context.request_human_input("May I?") == "yes")
    typed.append("yes")
    assert driver.run_sync(ao.instrument(driver.build()), model.script(Say(ANSWER)).prompt)

    assert (outcome(exported().run()), stalls) == ("ok", [False])


def test_a_refused_model_call_is_a_rejected_run(driver, model, exported, typed):
    before_llm_call(lambda context: context.request_human_input("May I?") == "yes")
    typed += ["no"] * 3
    script = model.script(Say(ANSWER))
    with pytest.raises(Exception, match="blocked"):
        driver.run_sync(ao.instrument(driver.build()), script.prompt)

    assert (outcome(exported().run()), script.requests) == ("rejected", [])


def test_a_flow_pauses_between_runs(driver, model, exported):
    class Later:
        def request_feedback(self, context, flow):
            raise HumanFeedbackPending(context=context)

    script = model.script(Say("a draft"), Say(ANSWER))

    class Review(Flow):
        @start()
        @human_feedback(message="Good?", provider=Later())
        def draft(self):
            return crew_of(driver.build()).kickoff({"prompt": script.prompt}).raw

        @listen(draft)
        def publish(self, feedback):
            return crew_of(driver.build()).kickoff({"prompt": script.prompt}).raw

    ao.instrument()
    apart = contextvars.copy_context()  # CrewAI keeps every later event of a flow's context.
    pending = apart.run(lambda: Review().kickoff())
    assert exported().gauge("agent_otel.runs.active") == 0
    assert apart.run(lambda: Review.from_pending(pending.context.flow_id).resume("yes")) == ANSWER

    seen = exported()
    assert [outcome(span) for span in seen.runs] == ["ok"] * 4
    assert seen.span_tokens() == script.total
