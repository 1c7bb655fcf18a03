"""An SDK's stream ends its call once, however it is left."""

import gc

import openai
import pytest

import agent_otel as ao
from tests.counting.asking import ask, totals


def test_a_stream_that_a_run_returns_is_counted_when_it_is_read(client, model, seen):
    with ao.Run("support") as run:
        stream = ask(client, model, stream=True)
    assert type(stream) is openai.Stream
    list(stream)

    call = seen.operation(ao.ModelCall)
    assert (call.outcome, call.text, call.parent) == ("ok", "one two three", run)
    assert totals(seen) == (100, 10)


@pytest.mark.parametrize("leave", ["close", "with", "free", "end of the run"])
def test_a_stream_that_is_left_is_cancelled(leave, client, model, seen):
    with ao.Run("support"):
        stream = ask(client, model, stream=True)
        next(stream)
        if leave == "close":
            stream.close()
        elif leave == "with":
            with stream:
                pass
        elif leave == "free":
            del stream
            gc.collect()
        assert len(seen.find(ao.ModelCall)) == (leave != "end of the run")

    assert seen.operation(ao.ModelCall).outcome == "cancelled"
    assert seen.metric("agent_otel_unpriced_calls_total") == 1


def test_a_stream_that_is_taken_up_again_after_its_run_is_still_paid_for(client, model, seen):
    with ao.Run("support") as run:
        stream = ask(client, model, stream=True)
        next(stream)
    list(stream)

    assert (totals(seen), run.usage.total_tokens) == ((100, 10), 110)


def test_an_after_guard_judges_a_stream_at_its_end(client, model, seen):
    ao.hooks.after(ao.ModelCall)(lambda call: "three" not in call.text)
    with ao.Run("support"), pytest.raises(ao.Reject):
        list(ask(client, model, stream=True))

    assert (seen.operation(ao.ModelCall).outcome, totals(seen)) == ("rejected", (100, 10))
