import threading

import pytest
import trio

import agent_otel as ao
from agent_otel.policies import approval, rate_limit


@ao.tool
async def search(text):
    return text


def results_under(guard, *texts):
    results = {}

    async def one(text):
        try:
            results[text] = await search(text)
        except ao.Reject as rejection:
            results[text] = rejection.reason

    async def main():
        async with ao.Run("agent", hooks=guard), trio.open_nursery() as nursery:
            for text in texts:
                nursery.start_soon(one, text)

    trio.run(main)
    return results


def test_a_rate_limit_delays(seen):
    assert results_under(rate_limit("search", 1, 0.5), *"ab") == {"a": "a", "b": "b"}
    delayed = [call.attributes.get("agent_otel.delayed_by") for call in seen.find(ao.ToolCall)]
    assert delayed == [None, "rate_limit"]


async def ask_async(call):
    await trio.sleep(0.01)
    return call.args["text"] == "a"


@pytest.mark.parametrize("timeout", [None, 60])
@pytest.mark.parametrize("ask", [ask_async, lambda call: call.args["text"] == "a"])
def test_approval_asks(ask, timeout):
    results = results_under(approval("search", ask=ask, timeout=timeout), *"ab")
    assert results == {"a": "a", "b": "the person asked did not approve"}


def test_no_answer_in_time_means_no():
    answer = threading.Event()
    for ask in (lambda call: trio.sleep_forever(), lambda call: answer.wait()):
        assert "in time" in results_under(approval("search", ask=ask, timeout=0.05), "a")["a"]
    answer.set()
