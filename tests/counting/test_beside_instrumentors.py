"""Another library's wrapper of a client does not take its requests past us."""

import pytest

import agent_otel as ao
from agent_otel.adapters import watch_clients
from agent_otel.kit import Adapter
from tests.counting.asking import ask, totals


@pytest.mark.parametrize("is_on_class", [True, False])
def test_a_wrapper_that_was_there_before_us(is_on_class, client, model, seen, monkeypatch):
    """OpenInference wraps `request` on the public class, and Logfire on the client."""
    Adapter.loaded["openai"].stop_watching()
    owner, passed = type(client) if is_on_class else client, []
    request = owner.request

    def traced(*args, **kwargs):
        passed.append(True)
        return request(*args, **kwargs)

    monkeypatch.setattr(owner, "request", traced)
    watch_clients()
    with ao.Run("support"):
        ask(client, model)

    assert (totals(seen), passed) == ((100, 10), [True])
