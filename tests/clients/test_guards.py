"""Hooks and policies steer a plain request."""

import pytest

import agent_otel as ao
from tests.clients.test_requests import TOKENS, say
from tests.frameworks.exported import outcome
from tests.support.model_script import Fail, Say


async def test_a_rejected_request_is_not_sent(ask, api, model, exported):
    script, rules = say(model), ao.Hooks()
    rules.before(ao.ModelCall)(lambda call: False)
    ao.instrument(api.client, hooks=rules)
    with pytest.raises(ao.Reject):
        await ask(script.prompt)

    assert script.requests == []
    assert [outcome(call) for call in exported().model_calls] == ["rejected"]


@pytest.mark.variants_too
async def test_rewritten_messages_are_what_is_sent(ask, driver, model):
    script = say(model)

    @ao.hooks.before(ao.ModelCall)
    def redact(call):
        call.messages = driver.messages(f"[removed] {script.prompt}")

    async with ao.Run("worker"):
        await ask(f"secret {script.prompt}")

    assert script.told("[removed]")
    assert not script.told("secret")


async def test_an_answer_can_be_refused_and_is_still_paid_for(ask, model, exported):
    ao.hooks.after(ao.ModelCall)(lambda call: "three" not in call.text)
    with pytest.raises(ao.Reject), ao.Run("worker"):
        await ask(say(model).prompt)

    assert exported().metric_tokens() == TOKENS


@pytest.mark.variants_too
async def test_an_answer_that_is_rewritten_as_text_keeps_its_type(api, driver, model):
    unseen = await api.ask(say(model).prompt)

    @ao.hooks.after(ao.ModelCall)
    def censor(call):
        call.output = call.text.replace("three", "***")

    async with ao.Run("worker"):
        response = await api.ask(say(model).prompt)

    assert (type(response), driver.text(response)) == (type(unseen), "one two *** four")


async def test_a_rewrite_of_delivered_chunks_fails_closed(api, model, crashes):
    @ao.hooks.after(ao.ModelCall)
    def censor(call):
        call.output = "***"

    with pytest.raises(ao.HookError, match="delivered"), ao.Run("worker"):
        await api.ask_streamed(say(model).prompt)
    crashes.clear()


async def test_an_around_hook_can_retry_or_answer_by_itself(api, driver, model, exported):
    def retry(call, proceed):
        try:
            return proceed()
        except Exception:
            return proceed()

    async def retry_async(call, proceed):
        try:
            return await proceed()
        except Exception:
            return await proceed()

    async def cached(call, proceed):
        return "from the cache"

    retrying, caching, unasked = ao.Hooks(), ao.Hooks(), say(model)
    retrying.around(ao.ModelCall)(retry_async if driver.is_async else retry)
    caching.around(ao.ModelCall)(cached if driver.is_async else lambda *_: "from the cache")
    async with ao.Run("worker", hooks=retrying):
        retried = await api.ask(model.script(Fail(once=True), Say("ok", tokens=TOKENS)).prompt)
    async with ao.Run("worker", hooks=caching):
        answered = await api.ask(unasked.prompt)

    assert (driver.text(retried), driver.text(answered)) == ("ok", "from the cache")
    assert (unasked.requests, exported().metric_tokens()) == ([], TOKENS)


async def test_a_budget_stops_the_request_after_the_one_that_overspends(ask, model, exported):
    with pytest.raises(ao.Stop), ao.Run("worker", hooks=ao.policies.budget(tokens=200)):
        for _ in range(5):
            await ask(say(model).prompt)

    assert exported().metric_tokens() == TOKENS + TOKENS


async def test_a_rate_limit_applies(api, model):
    async with ao.Run("worker", hooks=ao.policies.rate_limit(ao.ModelCall, 1, 600, max_wait=0)):
        await api.ask(say(model).prompt)
        with pytest.raises(ao.Reject):
            await api.ask(say(model).prompt)


async def test_a_guards_own_request_counts_and_does_not_set_it_off(api, model, exported):
    judged = []

    async def judge(call):
        judged.append(call)
        await api.ask(say(model).prompt)

    ao.hooks.before(ao.ModelCall)(judge)
    async with ao.Run("worker"), ao.ModelCall("mine"):
        await api.ask(say(model).prompt)

    assert (len(judged), exported().metric_tokens()) == (1, TOKENS + TOKENS)


async def test_a_watcher_that_crashes_changes_nothing(api, driver, model, crashes):
    ao.hooks.on_end(ao.ModelCall, name="broken")(lambda call: 1 / 0)
    async with ao.Run("worker"):
        assert driver.text(await api.ask(say(model, "fine").prompt)) == "fine"

    assert crashes.pop()[0] == "broken"


async def test_a_guard_that_crashes_keeps_the_request_from_being_sent(api, model, crashes):
    script = say(model)
    ao.hooks.before(ao.ModelCall, name="broken")(lambda call: 1 / 0)
    with pytest.raises(ZeroDivisionError), ao.Run("worker"):
        await api.ask(script.prompt)

    assert (script.requests, crashes.pop()[0]) == ([], "broken")
