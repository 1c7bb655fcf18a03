"""A stream's call ends once, however its reader leaves it."""

import asyncio
import dataclasses
import gc

import pytest
from opentelemetry import trace

import agent_otel as ao
from tests.clients.test_requests import TOKENS, say
from tests.frameworks.exported import outcome
from tests.frameworks.waiting import until
from tests.support.model_script import Hang, Say


async def test_the_call_is_timed_and_is_not_current_between_chunks(api, model, exported):
    async with ao.Run("worker") as run:
        span = trace.get_current_span()
        stream = await api.stream(say(model).prompt)
        await api.read(stream, 1)
        assert (ao.current(), trace.get_current_span()) == (run, span)
        await api.read(stream)

    seen = exported()
    assert seen.model_calls[0].attributes["gen_ai.response.time_to_first_chunk"] > 0
    assert seen.count("gen_ai.client.inference.time_to_first_chunk") == 1


async def test_a_stream_that_is_read_after_its_run_counts_for_that_run(api, model, exported):
    async with ao.Run("worker") as run:
        stream = await api.stream(say(model).prompt)
    await api.read(stream)

    seen = exported()
    [call] = seen.model_calls
    assert (outcome(call), seen.run_of(call)) == ("ok", seen.run())
    assert (seen.metric_tokens(), run.usage.total_tokens) == (TOKENS, 110)


@pytest.mark.parametrize("leave", ["break", "close", "free"])
async def test_a_stream_that_is_left_early_is_cancelled(leave, api, model, exported, operations):
    ao.instrument(api.client)
    async with ao.Run("worker") if leave == "break" else asyncio.timeout(None):
        stream = await api.stream(model.script(Hang("one two three four")).prompt)
        await api.read(stream, 1)
    if leave == "close":
        await api.close(stream)
    elif leave == "free":
        del stream
        # An SDK's thread may hold it for a moment, and each async generator holds the next.
        await until(lambda: gc.collect() >= 0 and operations.ended)
    await operations.all_ended()

    assert [outcome(call) for call in exported().model_calls] == ["cancelled"]


@pytest.mark.needs("breaks")
async def test_a_stream_that_breaks_off_is_an_error(api, model, exported):
    script = model.script(dataclasses.replace(Say("one two three four"), breaks=True))
    with pytest.raises(Exception) as raised, ao.Run("worker"):  # noqa: PT011
        await api.ask_streamed(script.prompt)

    [call] = exported().model_calls
    assert call.attributes["error.type"] == type(raised.value).__name__


@pytest.mark.needs("async")
async def test_a_cancelled_task_cancels_its_call(ask, driver, model, exported):
    if not driver.is_async:
        pytest.skip("a sync call cannot be cancelled")
    script = model.script(Hang())
    ao.instrument()
    task = asyncio.create_task(ask(script.prompt))
    await asyncio.to_thread(script.hanging.wait, 60)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task

    assert [outcome(call) for call in exported().model_calls] == ["cancelled"]
