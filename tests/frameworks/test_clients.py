"""A provider's SDK in an agent's run: its requests count, and the framework's count only once."""

from urllib.parse import urlsplit

import pytest

import agent_otel as ao
from agent_otel.kit import Capability
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call, workload
from tests.support.model_script import REQUEST_MODEL, Say, Tokens

CONSULTED = Tokens(90_000, 700)


@pytest.fixture(params=["instrument(agent)", "instrument()"])
def attach(request, driver):
    def attach(agent, hooks):
        if request.param == "instrument(agent)":
            return driver.instrument(agent, hooks=hooks)
        ao.instrument(hooks=hooks)
        return agent

    return attach


@pytest.fixture(params=["sync", "async"])
def consult(request, driver):
    """A tool that asks a model through OpenAI's SDK."""
    import openai

    def asking(input):
        return {"model": REQUEST_MODEL, "messages": [{"role": "user", "content": input}]}

    if request.param == "sync":

        def consult(input: str) -> str:
            """Ask for an opinion."""
            with openai.OpenAI(**driver.client_options()) as client:
                return client.chat.completions.create(**asking(input)).choices[0].message.content

    else:

        async def consult(input: str) -> str:
            """Ask for an opinion."""
            async with openai.AsyncOpenAI(**driver.client_options()) as client:
                reply = await client.chat.completions.create(**asking(input))
            return reply.choices[0].message.content

    return consult


@pytest.mark.short
@pytest.mark.needs("has_openai_sdk")
async def test_a_tools_request_is_its_child_and_counts_for_the_run(
    driver, model, exported, attach, consult
):
    hooks, runs = ao.Hooks(), []
    hooks.on_end(ao.Run)(runs.append)
    inner = model.script(Say("an opinion", tokens=CONSULTED))
    outer = one_call(model, "consult", input=inner.prompt)
    assert await driver.run(attach(driver.build([consult]), hooks), outer.prompt) == ANSWER

    seen, total = exported(), driver.visible_tokens(outer) + CONSULTED
    [call] = [span for span in seen.model_calls if span.parent_id == seen.tool("consult").span_id]
    assert seen.span_tokens([call]) == CONSULTED
    assert seen.span_tokens() == seen.metric_tokens() == total
    assert [run.usage.input_tokens for run in runs] == [total.input]


@pytest.mark.needs("has_openai_sdk")
@pytest.mark.can(Capability.STOP)
async def test_a_tools_request_is_spent_from_the_budget(driver, model, exported, attach, consult):
    inner = model.script(Say("an opinion", tokens=CONSULTED))
    outer = one_call(model, "consult", input=inner.prompt)
    agent = attach(driver.build([consult]), ao.policies.budget(tokens=CONSULTED.input))
    with pytest.raises(ao.Stop):
        await driver.run(agent, outer.prompt)

    assert (len(inner.served), len(outer.served)) == (1, 1)
    assert outcome(exported().run()) == "stopped"


@pytest.mark.short
@pytest.mark.needs("wire_formats", reason="its requests are made by another process")
def test_the_frameworks_request_is_guarded_and_counted_once(
    driver, model, tools, exported, attach, run_agent
):
    hooks, judged = ao.Hooks(), []
    hooks.before(ao.ModelCall)(judged.append)
    script = workload(model)
    run_agent(attach(driver.build(tools.all), hooks), script.prompt)

    seen = exported()
    assert len(judged) == len(seen.model_calls) == len(driver.model_calls(script))
    assert seen.span_tokens() == seen.metric_tokens() == driver.visible_tokens(script)


@pytest.mark.needs("wire_formats", reason="its requests are made by another process")
def test_a_model_call_names_its_server(driver, model, exported, run_agent):
    run_agent(driver.instrument(driver.build()), model.script(Say(ANSWER)).prompt)

    url, call = urlsplit(model.url), exported().model_calls[-1].attributes
    assert (call["server.address"], call["server.port"]) == (url.hostname, url.port)
