import pytest

import agent_otel as ao
from agent_otel.testing import capture


@pytest.fixture
def seen():
    with capture() as captured:
        yield captured


@pytest.fixture
def guard():
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall, "delete")(lambda call: False)
    return hooks
