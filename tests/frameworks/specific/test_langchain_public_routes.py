"""What the routes through public names do when a release has lost a private seam."""

import pytest
from langchain_core.messages import HumanMessage
from langgraph.func import entrypoint

import agent_otel as ao
from tests.frameworks.tools import ANSWER
from tests.support.model_script import Say

MODEL = "langchain_core.language_models:BaseChatModel"


def guarded(work):
    hooks = ao.Hooks()
    hooks.before(ao.ModelCall, name="judge")(lambda call: None)
    return ao.instrument(entrypoint()(work), hooks=hooks)


def test_a_hook_rewrites_messages_and_the_answer(driver, model, remove_seams):
    remove_seams({f"{MODEL}._generate_with_cache"})
    script, hooks = model.script(Say(ANSWER)), ao.Hooks()

    @hooks.before(ao.ModelCall)
    def redact(call):
        call.messages = [HumanMessage(f"{script.prompt} A riddle.")]

    @hooks.after(ao.ModelCall)
    def rewrite(call):
        call.output = "a better answer"

    agent = ao.instrument(driver.build(), hooks=hooks)
    assert driver.run_sync(agent, f"{script.prompt} A secret.") == "a better answer"
    assert script.told("A riddle")
    assert not script.told("A secret")


@pytest.mark.parametrize(
    ("seam", "ask"),
    [
        ("_generate_with_cache", lambda llm, text: llm.generate([[HumanMessage(text)]] * 2)),
        ("_iter_v2_events", lambda llm, text: list(llm.stream_events(text, version="v3"))),
    ],
    ids=["batch", "events"],
)
def test_a_request_that_guards_would_miss_is_refused(
    driver, model, remove_seams, crashes, seam, ask
):
    remove_seams({f"{MODEL}.{seam}"})
    script = model.script(Say(ANSWER), Say(ANSWER))

    def work(text):
        return ask(driver.chat_model(), text)

    with pytest.raises(ao.HookError, match="'judge' cannot judge"):
        guarded(work).invoke(script.prompt)
    assert script.requests == []
    crashes.clear()
