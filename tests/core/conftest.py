"""The core is tested by itself, with no telemetry installed."""

import pytest

import agent_otel as ao
from agent_otel.core import context, diagnostics, registry


@pytest.fixture(autouse=True)
def _clean_slate():
    diagnostics.forget_warnings()
    before = set(registry.open_operations)
    yield
    ao.hooks.clear()
    assert set(registry.open_operations) <= before
    assert context.entered() is None


@pytest.fixture
def ended():
    """Operations in the order in which they ended."""
    operations = []
    ao.hooks.on_end()(operations.append)
    return operations


@pytest.fixture
def crashes():
    """The name and the error of each hook crash that was counted."""
    found = []

    def listener(hook, error, subject):
        found.append((hook, error))

    diagnostics.crash_listeners.append(listener)
    yield found
    diagnostics.crash_listeners.remove(listener)
