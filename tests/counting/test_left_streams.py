"""A stream that its reader lets go is freed, with its connection, and its call ends."""

import gc
import weakref

import pytest

import agent_otel as ao
from tests.counting.asking import ask, totals


@pytest.mark.parametrize("is_judged", [False, True])
def test_a_stream_that_an_agent_returns_is_freed_with_its_last_reader(
    is_judged, client, model, seen
):
    rules = ao.Hooks()
    if is_judged:
        rules.after(ao.ModelCall)(lambda call: True)
    draft = ao.tool(lambda: ask(client, model, stream=True))
    answer = ao.agent("support", hooks=rules)(lambda: {"chunks": draft()})
    stream = answer()["chunks"]
    next(stream)
    held = weakref.ref(stream)
    del stream
    gc.collect()

    assert held() is None
    assert seen.operation(ao.ModelCall).outcome == "cancelled"


def test_an_unread_stream_ends_with_a_run_that_fails_and_counts_if_it_is_read(client, model, seen):
    with pytest.raises(ZeroDivisionError), ao.Run("support"):
        with ao.ToolCall("draft"):
            stream = ask(client, model, stream=True)
        raise ZeroDivisionError

    assert seen.operation(ao.ModelCall).outcome == "cancelled"
    list(stream)
    assert totals(seen) == (100, 10)
