"""Names that a model invents count as failures, and leave room for the real tools' names."""

from contextlib import suppress

import pytest

import agent_otel as ao

FAILURES = "agent_otel_tool_failures_total"


class UnknownTool(Exception):
    pass


def throw(error):
    raise error


def use(name, body):
    with suppress(Exception):
        ao.ToolCall(name).call(body)


def time_out(call):
    raise TimeoutError


@pytest.mark.parametrize(
    "look_up",
    [
        lambda call: {}[call.name],
        lambda call: getattr(object(), call.name),
        lambda call: throw(UnknownTool()),
        lambda call: throw(ValueError(f"Unknown tool: {call.name}")),
        lambda call: call.fail(f"Tool '{call.name}' not found"),
        lambda call: call.reject("no such tool"),
    ],
)
def test_a_name_that_was_not_found_takes_no_slot(seen, look_up):
    with ao.Run("support"):
        for number in range(150):
            use(f"invented_{number}", look_up)
        use("search", time_out)

    assert seen.metric(FAILURES, gen_ai_tool_name="search") == 1
    counters = (FAILURES, "agent_otel_tool_rejections_total")
    assert sum(seen.metric(name, gen_ai_tool_name="_OTHER") for name in counters) == 150


@pytest.mark.parametrize("refuse", [lambda call: call.reject("no"), lambda call: call.fail("no")])
def test_names_that_never_worked_cannot_take_every_slot(seen, refuse):
    @ao.tool
    def decorated():
        raise KeyError("decorated")

    with ao.Run("support"):
        for number in range(150):
            use(f"invented_{number}", refuse)
        use("worked once", lambda call: None)
        use("worked once", time_out)
        with suppress(KeyError):
            decorated()
        for _ in range(5):
            use("never worked", time_out)

    assert seen.metric(FAILURES, gen_ai_tool_name="worked once") == 1
    assert seen.metric(FAILURES, gen_ai_tool_name="decorated") == 1
    assert seen.metric(FAILURES, gen_ai_tool_name="never worked") == 4
