"""A tool that the provider runs is refused under a guard that might select it."""

import pytest

import agent_otel as ao
from agent_otel.kit import refuse_hosted

OFFER = [{"type": "web_search"}]


def test_a_guard_that_selects_by_arguments_cannot_be_passed_over():
    ao.hooks.before(ao.ToolCall, "delete")(lambda call: False)
    refuse_hosted(OFFER)

    ao.hooks.before(where=lambda call: "salary" in call.args.get("query", ""))(lambda call: False)
    with pytest.raises(ao.HookError, match="web_search"):
        refuse_hosted(OFFER)
