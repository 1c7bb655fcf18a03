"""A session is resumed with a copy of the options, which must not slip their guards."""

import copy
import dataclasses
import io
import pickle

import pytest
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

import agent_otel as ao
from tests.frameworks.tools import one_call

COPIES = {
    "replace": lambda options: dataclasses.replace(options, max_turns=9),
    "replace hooks": lambda options: dataclasses.replace(options, hooks={}, env={**options.env}),
    "replace twice": lambda options: dataclasses.replace(dataclasses.replace(options)),
    "replace the carrier": lambda options: dataclasses.replace(
        copy.copy(options), debug_stderr=None
    ),
    "vars of a copy": lambda options: ClaudeAgentOptions(**vars(dataclasses.replace(options))),
    "copy": copy.copy,
    "vars": lambda options: ClaudeAgentOptions(**{**vars(options), "max_turns": 9}),
}
BY_FIELD_OR_WHOLE = pytest.mark.parametrize("copy_of", [COPIES["replace"], COPIES["copy"]])


@pytest.fixture(params=COPIES.values(), ids=COPIES)
def copy_of(request):
    return request.param


def refusing(a):
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall)(lambda call: call.args["a"] != a)
    return hooks


@pytest.fixture
def guarded(driver, tools):
    return ao.instrument(driver.build(tools.all), hooks=refusing(1))


@pytest.fixture
def allowed(driver, model, tools):
    """Which of 1 and 2 an agent with these options may add to."""

    async def allowed(options):
        tools.ran.clear()
        for a in (1, 2):
            await driver.run(options, one_call(model, "add", a=a, b=0).prompt)
        return [a for _, a, _ in tools.ran]

    return allowed


async def test_a_copy_keeps_the_guards_and_counts_once(guarded, copy_of, allowed, exported):
    assert await allowed(copy_of(guarded)) == [2]
    assert exported().count("agent_otel.runs") == 2


@BY_FIELD_OR_WHOLE
async def test_hooks_given_to_a_copy_stay_off_the_original(guarded, copy_of, allowed):
    stricter = ao.instrument(copy_of(guarded), hooks=refusing(2))
    assert await allowed(stricter) == await allowed(copy_of(stricter)) == []
    assert await allowed(guarded) == [2]


@BY_FIELD_OR_WHOLE
async def test_uninstrumenting_a_copy_leaves_the_original(guarded, copy_of, allowed):
    assert await allowed(ao.uninstrument(copy_of(guarded))) == [1, 2]
    assert await allowed(ao.uninstrument(ao.instrument(copy_of(guarded)))) == [1, 2]
    assert await allowed(guarded) == [2]


async def test_uninstrument_restores_the_options_and_frees_their_copies(driver, tools, allowed):
    options = driver.build(tools.all)
    before = dict(vars(options))
    earlier = dataclasses.replace(ao.instrument(options, hooks=refusing(1)))

    assert vars(ao.uninstrument(options)) == before
    assert await allowed(options) == await allowed(earlier) == [1, 2]


@BY_FIELD_OR_WHOLE
@pytest.mark.parametrize("attach", [ao.instrument, lambda client: client], ids=["too", "plain"])
async def test_a_client_keeps_the_guards_of_a_copy(driver, model, tools, guarded, copy_of, attach):
    options, script = copy_of(guarded), one_call(model, "add", a=1, b=2)
    async with attach(ClaudeSDKClient(options)) as client:
        await client.query(script.prompt)
        _ = [message async for message in client.receive_response()]
    assert (script.finished, tools.ran) == (True, [])


async def test_pickled_options_keep_their_policies(driver, model):
    options = driver.build(debug_stderr=None)
    options.mcp_servers = {}
    ao.instrument(options, hooks=ao.policies.budget(steps=1))
    with pytest.raises(ao.Stop):
        await driver.run(pickle.loads(pickle.dumps(options)), one_call(model, "add").prompt)


async def test_setting_the_field_that_carries_the_guards_keeps_them(guarded, allowed):
    guarded.debug_stderr = stream = io.StringIO()
    assert await allowed(guarded) == await allowed(dataclasses.replace(guarded)) == [2]
    assert ao.uninstrument(guarded).debug_stderr is stream
